# shellcheck shell=bash
# Private PostgreSQL installations and temporary clusters. No existing cluster or installation is modified.

# shellcheck source=scripts/lib/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/toolchain.sh"

# shellcheck disable=SC2034  # The scripts that source this file use it.
DEFAULT_VERSION=15
unset PGHOST PGHOSTADDR PGPORT PGUSER PGDATABASE PGSERVICE PGOPTIONS PGDATA

debian_has() {
    [ -d "/usr/lib/postgresql/$1" ] || { [ "$1" = 15 ] && grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; }
}

# copy_server PG_CONFIG NAME: the server locates its files relative to its binary, so the copy is relocatable.
copy_server() {
    local prefix=$WORK/$2 paths
    mapfile -t paths < <("$1" --bindir --pkglibdir --sharedir && compgen -G "$("$1" --libdir)/libpq.so*")
    mkdir -p "$prefix"
    (cd / && cp -au --parents --no-preserve=ownership "${paths[@]#/}" "$prefix")
    BIN=$prefix${paths[0]}
    HEADERS=$1
}

copy_debian_server() {
    need_packages "postgresql-$1" "postgresql-server-dev-$1"
    copy_server "/usr/lib/postgresql/$1/bin/pg_config" "debian-$1"
}

# download_debian_source PACKAGE: downloads into the current directory, without changing the system's apt configuration.
download_debian_source() {
    local apt=(apt-get -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=/nonexistent
        -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/cache" -o APT::Sandbox::User="$(id -un)")
    mkdir -p lists/partial cache
    # shellcheck disable=SC2016  # apt expands these.
    apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Created-By: Packages' |
        grep -F " $(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" | sort -u >sources.list
    "${apt[@]}" update
    "${apt[@]}" source --download-only "$1"
}

build_assertion_server() {
    local prefix=$WORK/assert-$1 build=$WORK/assert-$1.build
    debian_has "$1" || die "a server with assertions requires Debian's source package, and Debian has no PostgreSQL $1"
    if [ ! -f "$prefix/complete" ]; then
        need_packages build-essential bison flex liblz4-dev libssl-dev pkg-config zlib1g-dev
        say "building PostgreSQL $1 with assertions, which takes a few minutes"
        rm -rf "$build"
        mkdir "$build"
        (
            cd "$build" || exit
            download_debian_source "postgresql-$1"
            tar -x --strip-components=1 -f ./*.orig.tar.bz2
            ./configure -q --prefix="$prefix" --enable-cassert --with-lz4 --with-openssl --without-readline CFLAGS='-O1 -w'
            make -s -j "$(nproc)" world-bin
            make -s install-world-bin
        ) >&2
        rm -rf "$build"
        touch "$prefix/complete"
    fi
    BIN=$prefix/bin
}

create_conda_server() {
    local prefix=$WORK/postgresql-$1
    if [ ! -x "$prefix/bin/postgres" ]; then
        command -v micromamba >/dev/null ||
            die "PostgreSQL $1 comes from conda-forge, and micromamba is missing; see https://mamba.readthedocs.io"
        say "installing PostgreSQL $1 from conda-forge"
        micromamba create -q -y -p "$prefix" -c conda-forge "postgresql=$1" >&2
    fi
    BIN=$prefix/bin
}

# need_server SERVER: sets BIN to the bindir of a private installation, and HEADERS to the pg_config to build with.
# SERVER is a version such as 15 or 15.6, a version with assertions such as 15-assert, or the path of a pg_config.
need_server() {
    local major=${1%%[.-]*}
    make_work_directory
    if [[ $1 == */* ]]; then
        find_pg_config "$1"
        copy_server "$PG_CONFIG" "copy-$(cksum <<<"$PG_CONFIG $("$PG_CONFIG" --version --configure)" | cut -d ' ' -f 1)"
        return
    fi
    [[ $1 =~ ^[0-9]+(\.[0-9]+|-assert)?$ ]] || die "\"$1\" is neither a version, such as 15 or 15-assert, nor the path of a pg_config"
    # One build of the extension works for every server of the same major version.
    if debian_has "$major"; then copy_debian_server "$major"; else HEADERS=; fi
    case $1 in
    *-assert) build_assertion_server "$major" ;;
    *) debian_has "$1" || create_conda_server "$1" ;;
    esac
    HEADERS=${HEADERS:-$BIN/pg_config}
}

# need_extension SERVER: calls need_server, then builds and installs the extension.
need_extension() {
    need_toolchain
    need_server "$1"
    install_extension "$HEADERS" "$BIN/pg_config"
}

# stage_tree TREE: runs stage_extension on another checkout of the project, reusing this checkout's compiled dependencies.
stage_tree() {
    local target_directory=${CARGO_TARGET_DIR:-$PROJECT/target}
    CARGO_TARGET_DIR=$target_directory PROJECT=$1 stage_extension "$HEADERS"
    # That build overwrote this checkout's library, which cargo would still consider up to date.
    cargo clean --quiet --profile "$PROFILE" --package pg_bench_lab --manifest-path "$PROJECT/Cargo.toml"
}

# PostgreSQL cannot run as root.
as_server_user() {
    if [ "$(id -u)" = 0 ]; then
        (cd / && setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@")
    else
        "$@"
    fi
}

# start_cluster [SETTING=VALUE...]: starts a cluster that listens on a private Unix socket and is deleted on exit.
start_cluster() {
    CLUSTER=$(mktemp -d "$WORK/cluster.XXXXXX")
    trap stop_cluster EXIT
    [ "$(id -u)" != 0 ] || chown nobody "$CLUSTER"
    as_server_user "$BIN/initdb" --no-sync -A trust -U postgres -E UTF8 --locale C -D "$CLUSTER/data" >/dev/null
    printf '%s\n' "listen_addresses=''" "unix_socket_directories='$CLUSTER'" "$@" >>"$CLUSTER/data/postgresql.conf"
    as_server_user "$BIN/pg_ctl" -s -w -D "$CLUSTER/data" -l "$CLUSTER/log" start
    export PGHOST=$CLUSTER PGUSER=postgres PGDATABASE=postgres
}

stop_cluster() {
    [ -n "${CLUSTER:-}" ] || return 0
    as_server_user "$BIN/pg_ctl" -s -m immediate -D "$CLUSTER/data" stop || true
    rm -rf "$CLUSTER"
    CLUSTER=
}

sql() { "$BIN/psql" -X -q -v ON_ERROR_STOP=1 "$@"; }
