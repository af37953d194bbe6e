# shellcheck shell=bash
# Build prerequisites: system packages, cargo-pgrx, and the environment variables for one server's headers.

PROJECT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# Outside the checkout, which the server's OS user may be unable to read.
WORK=${PG_BENCH_LAB_WORK:-/var/tmp/pg_bench_lab-$(id -u)}
PGRX_VERSION=0.19.4
# The cargo profile. scripts/test overrides it.
PROFILE=release
export PATH=$WORK/tools/bin:$PATH:$HOME/.cargo/bin

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

make_work_directory() {
    [ -d "$WORK" ] || install -d -m 755 "$WORK"
    [ -O "$WORK" ] || die "$WORK belongs to another user; set PG_BENCH_LAB_WORK to a directory that you own"
}

can_be_root() {
    [ "$(id -u)" = 0 ] || sudo -n true 2>/dev/null || { [ -t 0 ] && command -v sudo >/dev/null && sudo -v; }
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# need_packages NAME...: installs the missing Debian packages or, without root privileges, lists them and exits.
need_packages() {
    local name missing=()
    if ! command -v dpkg-query >/dev/null; then
        say "not a Debian system: assuming that you have installed the equivalent of: $*"
        return
    fi
    for name in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null)" = installed ] || missing+=("$name")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    can_be_root || die "packages are missing; ask an administrator to run: apt-get install ${missing[*]}"
    say "installing ${missing[*]}"
    as_root apt-get update -qq >&2 || say "some package lists could not be updated"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-upgrade "${missing[@]}" >&2
}

# unpack_packages NAME...: extracts the packages into $WORK/unpacked. Installing them would start their services.
unpack_packages() {
    local name downloads
    for name in "$@"; do
        [ ! -d "$WORK/unpacked/usr/share/doc/$name" ] || continue
        say "unpacking $name"
        downloads=$(mktemp -d)
        (cd "$downloads" && apt-get download -qq "$name" 2>/dev/null) || die "$name could not be downloaded; run apt-get update"
        dpkg-deb -x "$downloads"/*.deb "$WORK/unpacked"
        rm -r "$downloads"
    done
}

need_toolchain() {
    make_work_directory
    cargo --version >/dev/null 2>&1 || die "Rust is missing; install 1.100 or newer from https://rustup.rs"
    need_packages build-essential clang libclang-dev libpq-dev libssl-dev pkg-config
    if [ "$(cargo pgrx --version 2>/dev/null)" != "cargo-pgrx $PGRX_VERSION" ]; then
        say "building cargo-pgrx $PGRX_VERSION, which takes a few minutes"
        cargo install --quiet --locked --root "$WORK/tools" --version "$PGRX_VERSION" cargo-pgrx
    fi
}

# find_pg_config [NAME]: sets PG_CONFIG to the absolute path of NAME (default: pg_config).
find_pg_config() {
    PG_CONFIG=$(command -v "${1:-pg_config}") || die "${1:-pg_config} was not found; specify the path of your server's pg_config"
    PG_CONFIG=$(realpath -s "$PG_CONFIG")
}

# use_headers PG_CONFIG: configures cargo to build against that server, and sets MAJOR and FEATURES.
use_headers() {
    local pg_config=$1 shims=$WORK/include
    MAJOR=$("$pg_config" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/')
    [[ $MAJOR =~ ^1[3-9]$ ]] || die "PostgreSQL $MAJOR is not supported; use 13 to 19"
    [ -f "$("$pg_config" --includedir-server)/postgres.h" ] || need_packages "postgresql-server-dev-$MAJOR"
    FEATURES=(--no-default-features --features "pg$MAJOR")

    # The headers of conda-forge's PostgreSQL 18 include xlocale.h, which glibc no longer ships.
    mkdir -p "$shims"
    [ -f "$shims/xlocale.h" ] || echo '#include <locale.h>' >"$shims/xlocale.h"
    BINDGEN_EXTRA_CLANG_ARGS="-I$shims -I$("$pg_config" --includedir)"
    PQ_LIB_DIR=$("$pg_config" --libdir)
    export BINDGEN_EXTRA_CLANG_ARGS PQ_LIB_DIR PGRX_PG_CONFIG_PATH=$pg_config PGRX_HOME=$WORK/pgrx
    # A server without a libpq of its own uses the system's.
    [ -e "$PQ_LIB_DIR/libpq.so" ] || unset PQ_LIB_DIR
    mkdir -p "$PGRX_HOME"
    # If this file is missing, cargo regenerates the bindings on every build.
    [ -f "$PGRX_HOME/config.toml" ] || echo '[configs]' >"$PGRX_HOME/config.toml"
}

# stage_extension PG_CONFIG: builds the extension, and sets STAGE to a directory with its library, control file and SQL scripts.
stage_extension() {
    use_headers "$1"
    STAGE=$WORK/stage-$MAJOR
    say "building for PostgreSQL $MAJOR"
    rm -rf "$STAGE"
    (cd "$PROJECT" && cargo pgrx package --profile "$PROFILE" --pg-config "$1" --out-dir "$STAGE/tree" "${FEATURES[@]}") >&2
    find "$STAGE/tree" -type f -exec mv -t "$STAGE" {} +
    rm -r "$STAGE/tree"
}

# install_files DIRECTORY PG_CONFIG: installs the files that stage_extension built.
install_files() {
    local libraries extensions run=()
    libraries=$("$2" --pkglibdir)
    extensions=$("$2" --sharedir)/extension
    if [ ! -w "$libraries" ] || [ ! -w "$extensions" ]; then
        can_be_root || die "no write permission on $libraries or $extensions; run this as their owner or with sudo"
        run=(as_root)
    fi
    # install(1) replaces the file, so backends that have the old library mapped keep running.
    "${run[@]}" install -m 755 "$1/pg_bench_lab.so" "$libraries"
    "${run[@]}" install -m 644 "$1"/*.{control,sql} "$extensions"
}

# install_extension PG_CONFIG [TARGET_PG_CONFIG]: builds against PG_CONFIG, and installs into TARGET_PG_CONFIG (default: PG_CONFIG).
install_extension() {
    stage_extension "$1"
    install_files "$STAGE" "${2:-$1}"
}
