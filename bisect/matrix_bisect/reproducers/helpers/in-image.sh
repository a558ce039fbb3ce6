#!/bin/sh
# sh in-image.sh IMAGE WORK NAMES COMMAND...
#
# Runs a command in a container, with this machine's network and GPUs. It sees this folder, the folder WORK, and
# those in $MOUNTS (with colons between them), each under its own path. Of our variables it gets the ones in NAMES.
# $RUNTIME chooses among docker, podman, apptainer and bwrap. IMAGE is in a registry, or is oci:DIR:TAG, which
# needs skopeo.
set -eu
image=$1 work=$2 names=$3
shift 3
folders=$PWD:$work${MOUNTS:+:$MOUNTS}
names="$names REPRO_WORK CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER ZE_AFFINITY_MASK"
names="$names PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST http_proxy https_proxy no_proxy"
case $image in
  oci:*) source=$image ;;
  *) source=docker://$image ;;
esac

give_up() {
  echo "error: $1" >&2
  exit 125
}

copy_to() {
  skopeo copy --quiet --remove-signatures "$source" "$1" || give_up "skopeo could not copy $source"
}

make_place() {
  place=$(mktemp -d "$work/image.XXXXXX")
  trap 'chmod -R u+rwX "$place"; rm -rf "$place"' EXIT
}

is_set() {
  eval "[ -n \"\${$1+set}\" ]"
}

first_runtime() {
  for runtime in docker podman apptainer bwrap; do
    command -v $runtime >/dev/null || continue
    [ $runtime != docker ] || docker info --format='{{.ServerVersion}}' >/dev/null 2>&1 || continue
    echo $runtime
    return
  done
}

# Each of these puts its options in front of the command, from the last to the first.

with_an_engine() {
  if $runtime image inspect "${image#*@}" >/dev/null 2>&1; then
    image=${image#*@}  # it was built on this machine, and has only an id
  elif [ "$source" = "$image" ]; then
    image=localhost/reproducer:$(printf %s "$source" | cksum | cut -d ' ' -f 1)
    if [ "$runtime" = docker ]; then store=docker-daemon; else store=containers-storage; fi
    copy_to "$store:$image"
  fi
  program=$1
  shift
  set -- --entrypoint="$program" "$image" "$@"
  for name in $names; do
    if is_set "$name"; then set -- --env="$name" "$@"; fi
  done
  IFS=:
  for folder in $folders; do set -- --volume="$folder:$folder" "$@"; done
  for device in /dev/dri/renderD* /dev/kfd; do
    if [ -e "$device" ]; then set -- --device="$device" --group-add="$(stat -c %g "$device")" "$@"; fi
  done
  if [ "$runtime" = docker ]; then gpus=--gpus=all; else gpus=--device=nvidia.com/gpu=all; fi
  if [ -e /dev/nvidiactl ]; then set -- "$gpus" "$@"; fi
  # What it writes must be ours. Unless the engine runs as root, the container's root is our user.
  user=0:0
  if [ "$runtime" = docker ] && ! docker info --format='{{.SecurityOptions}}' | grep -q rootless; then
    user=$(id -u):$(id -g)
  fi
  exec $runtime run --rm --init --network=host --ipc=host --security-opt=label=disable --user="$user" "$@"
}

with_apptainer() {
  if [ "$source" = "$image" ]; then  # Apptainer would take a tag for a part of the folder's path
    make_place
    copy_to "oci:$place/oci"
    source=oci:$place/oci
  fi
  set -- "$source" "$@"
  for name in $names; do
    if is_set "$name"; then eval "export APPTAINERENV_$name=\"\$$name\""; fi
  done
  IFS=:
  for folder in $folders; do set -- --bind="$folder:$folder" "$@"; done
  if [ -e /dev/nvidiactl ]; then set -- --nv "$@"; fi
  apptainer exec --cleanenv --no-mount=home,cwd --writable-tmpfs --pwd=/ "$@"
}

with_bubblewrap() {
  make_place
  copy_to "oci:$place/oci:it"
  umoci raw unpack --rootless --image="$place/oci:it" "$place/root" || give_up "umoci could not unpack $source"
  skopeo inspect --format='{{range .Env}}{{println .}}{{end}}' "oci:$place/oci:it" >"$place/variables"

  set -- -- "$@"
  while IFS= read -r line; do
    case $line in ?*=*) set -- --setenv "${line%%=*}" "${line#*=}" "$@" ;; esac
  done <"$place/variables"
  for name in $(env | sed -n 's/^\([A-Za-z_][A-Za-z0-9_]*\)=.*/\1/p'); do
    case " $names " in *" $name "*) ;; *) set -- --unsetenv "$name" "$@" ;; esac
  done
  # NVIDIA's libraries must match the kernel's module, so no image has them.
  for library in $(PATH=$PATH:/sbin ldconfig -p 2>/dev/null | sed -n '/lib\(cuda\|nvidia-.*\)\.so.*64/s/.* => //p'); do
    set -- --ro-bind "$library" "/usr/lib/${library##*/}" "$@"
  done
  IFS=:
  for folder in $folders; do set -- --bind "$folder" "$folder" "$@"; done
  for path in /sys /etc/resolv.conf /etc/hosts; do set -- --ro-bind-try "$path" "$path" "$@"; done
  bwrap --unshare-pid --die-with-parent --bind "$place/root" / --dev-bind /dev /dev --proc /proc --dir /tmp --chdir / "$@"
}

runtime=${RUNTIME:-$(first_runtime)}
case $runtime in
  docker | podman) with_an_engine "$@" ;;
  apptainer) with_apptainer "$@" ;;
  bwrap) with_bubblewrap "$@" ;;
  *) give_up "this needs Docker, Podman, Apptainer, or bubblewrap with skopeo and umoci" ;;
esac
