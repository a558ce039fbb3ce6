"""Small tools that know nothing about bisection."""
