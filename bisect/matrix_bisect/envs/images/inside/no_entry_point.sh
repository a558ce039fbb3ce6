#!/bin/sh
# Takes the place of an image's entry point, where a runtime cannot simply leave that out.
exec "$@"
