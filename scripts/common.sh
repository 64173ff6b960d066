# shellcheck shell=bash disable=SC2034
# What the scripts share. All but the test cluster's must also run on macOS's bash 3.2.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=$HOME/.cache/servefit
BIN=$CACHE/bin

say() { echo "==> $*" >&2; }
die() { echo "${0##*/}: $*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

# Sets WORK to a folder that goes when the script ends. It is in the cache, so a move from it is atomic.
make_work_folder() {
  mkdir -p "$BIN"
  WORK=$(mktemp -d "$CACHE/partial.XXXXXX")
  trap 'rm -rf "$WORK"' EXIT
}

# The processor, as both Pulumi and llama.cpp name it in their releases.
architecture() { uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/'; }

# Unpacks the archive at a URL, less its top folder, into $WORK/release.
download_release() {
  curl --fail --location --show-error --progress-bar --connect-timeout 15 --output "$WORK/release.tar.gz" "$1" &&
    mkdir "$WORK/release" &&
    tar -xzf "$WORK/release.tar.gz" -C "$WORK/release" --strip-components 1
}

# Enters a new module in $WORK that requires those given. `go install` refuses a module with replace directives.
new_go_module() {
  has go || die "needs Go 1.26.6 or later, to build $1"
  cd "$(mktemp -d "$WORK/module.XXXXXX")" || exit
  go mod init wrapper 2>/dev/null
  go mod edit "${@/#/-require=}"
}

go_build() { # FILE PACKAGE [LINKER_FLAG...]
  # It compiles much sooner without inlining and debug data, and with fewer garbage collections.
  GOGC=400 go build -v -mod=mod -trimpath -gcflags "all=-l -dwarf=false ${GO_COMPILE_FLAGS:-}" -ldflags "-s -w ${*:3}" \
    -o "$WORK/program" "$2" 2>&1 |
    awk '/^go: (downloading|finding|found) / {next} / / {print; next}
      ++compiled % 100 == 0 {print "    " compiled " packages compiled"; fflush()}' >&2
  mv "$WORK/program" "$1"
}

pulumi_is_from_source() { [[ -e $BIN/.built-from-source ]]; }

apt_install() {
  [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>&1 | sort -u) != installed ]] || return 0
  say "Installing Debian packages: $*"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# Into Hugging Face's cache. Prints the files' paths.
download_demo_weights() {
  "$ROOT/.venv/bin/python" -c 'from servefit.demo_model import download; print(*download().values(), sep="\n")'
}
