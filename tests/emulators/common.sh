# Sourced by the two scripts beside it, which set `root`, `site` and `wheels` first.
project=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
export PIJIT_TEST_EMULATED=1

from_debian() {
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root apt-get install -qq -y --no-install-recommends "$@"
}

# Takes conda's name for the platform, and then any packages that only it needs.
install_python() {
  rm -rf "$root"
  micromamba create -q -y -p "$root" --platform "$1" --override-channels -c conda-forge python=3.13
  "${PYTHON:-python3}" -m pip -qq install --no-compile --target "$site" --only-binary :all: \
    --python-version 3.13 "${wheels[@]/#/--platform=}" \
    --editable "$project[examples,pytest]" "${@:2}"
}
