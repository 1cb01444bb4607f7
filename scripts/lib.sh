# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the root of the checkout.

if [[ -n ${COVEY_BIN:-} ]]; then COVEY_BIN=$(realpath -m "$COVEY_BIN"); fi
CALLER=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
PATH=$PATH:/usr/sbin:/sbin
# shellcheck disable=SC2034 # for the scripts that source this
TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")

say() { echo "==> $*" >&2; }
die() { echo "error: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        have sudo || die "\`$1\` needs root, and sudo is not installed"
        sudo "$@"
    fi
}

# apt_install PKG...: installs those that are missing, without starting their services.
apt_install() {
    local package missing=()
    have apt-get || die "this script installs Debian packages, and needs Debian or Raspberry Pi OS"
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing Debian packages: ${missing[*]}"
    as_root bash -c "$(declare -f install_without_services); install_without_services \"\$@\"" - "${missing[@]}"
}

# Debian starts a service on installation unless policy-rc.d forbids it, and enables it for the next boot.
install_without_services() {
    local policy=/usr/sbin/policy-rc.d package
    set -e
    if [[ ! -e $policy ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >$policy
        chmod +x $policy
    fi
    apt-get -o DPkg::Lock::Timeout=300 -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 -qq install --no-install-recommends "$@"
    [[ -d /run/systemd/system ]] || return 0
    for package; do
        case $package in docker-registry | mosquitto | nginx) systemctl -q disable "$package" ;; esac
    done
}

# need_rust: makes sure that `cargo` is at least the workspace's rust-version.
need_rust() {
    local needed bin=${CARGO_HOME:-$HOME/.cargo}/bin
    needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    have cc || apt_install gcc libc6-dev
    cargo_is_at_least "$needed" && return
    PATH=$bin:$PATH
    cargo_is_at_least "$needed" && return
    if have rustup; then
        say "Installing Rust $needed with rustup"
        rustup toolchain install "$needed" --profile minimal -c clippy -c rustfmt
    else
        apt_install ca-certificates curl
        say "Installing rustup and Rust $needed into ${bin%/bin}"
        curl --proto '=https' -sSf https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --profile minimal --default-toolchain "$needed" -c clippy -c rustfmt
    fi
    export RUSTUP_TOOLCHAIN=$needed
}

cargo_is_at_least() {
    local version
    version=$(cargo --version 2>/dev/null) || return
    printf '%s\n' "$1" "$(cut -d' ' -f2 <<<"$version")" | sort -CV
}

# need_rig: installs what the rig runs. An engine from Docker's own packages is kept.
need_rig() {
    local packages=(docker-registry iproute2 iptables nftables)
    have dockerd || packages+=(docker.io)
    # Without its parser, an engine on a kernel with AppArmor starts no container.
    if grep -qs Y /sys/module/apparmor/parameters/enabled; then packages+=(apparmor); fi
    apt_install "${packages[@]}"
    have docker || apt_install docker-cli
}

# need_trixie: installs the system of the rig's gateways that run Docker's containerd store or Podman.
need_trixie() {
    local wanted=aardvark-dns,catatonit,docker-cli,docker.io,iproute2,iptables,mount,netavark,nftables,podman,runc
    local mirror
    export COVEY_TEST_TRIXIE=${COVEY_TEST_TRIXIE:-$TARGET_DIR/trixie}
    [[ ! -x $COVEY_TEST_TRIXIE/usr/bin/podman ]] || return 0
    [[ ! -e $COVEY_TEST_TRIXIE ]] || die "$COVEY_TEST_TRIXIE exists, and has no usr/bin/podman"
    apt_install debian-archive-keyring mmdebstrap
    [[ -n $(debian_mirror) ]] || as_root apt-get -qq update
    mirror=$(debian_mirror)
    [[ -n $mirror ]] || die "apt's sources name no mirror of Debian, which the tests take Docker 26 and Podman from"
    if grep -qs Y /sys/module/apparmor/parameters/enabled; then wanted+=,apparmor; fi
    say "Installing Debian 13 with ${wanted//,/ } into $COVEY_TEST_TRIXIE"
    mkdir -p "${COVEY_TEST_TRIXIE%/*}"
    as_root rm -rf --one-file-system "$COVEY_TEST_TRIXIE.new"
    as_root unshare --mount mmdebstrap --quiet --variant=essential --include="$wanted" \
        --dpkgopt='path-exclude=/usr/share/'{doc,locale,man}'/*' trixie "$COVEY_TEST_TRIXIE.new" "deb $mirror trixie main"
    # So that `cargo clean` can remove it.
    as_root chown -R "$(id -u)" "$COVEY_TEST_TRIXIE.new"
    mv "$COVEY_TEST_TRIXIE.new" "$COVEY_TEST_TRIXIE"
}

debian_mirror() {
    # shellcheck disable=SC2016 # apt fills these in
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# build_covey PROFILE: sets COVEY_BIN, unless that names a covey already.
build_covey() {
    need_rust
    [[ -z ${COVEY_BIN:-} ]] || return 0
    say "Building covey ($1 profile)"
    cargo build --locked -p covey --profile "$1"
    COVEY_BIN=$TARGET_DIR/${1/dev/debug}/covey
}

# run_on_rig PROFILE EXAMPLE ARG...: builds covey, then becomes the example, as root.
run_on_rig() {
    local profile=$1 example=$2 sudo=()
    shift 2
    need_rig
    build_covey "$profile"
    cargo build --locked -p covey-tests --example "$example"
    if ((EUID != 0)); then
        say "Network namespaces need root, so the rest runs with sudo"
        sudo=(sudo)
    fi
    exec "${sudo[@]}" env COVEY_BIN="$COVEY_BIN" COVEY_RIG_DIR="${COVEY_RIG_DIR:-/var/tmp}" \
        "$TARGET_DIR/debug/examples/$example" "$@"
}

# run_models_example EXAMPLE ARG...: only its report goes to standard output, and paths are the caller's.
run_models_example() {
    need_rust >&2
    # With the features that the tests pick, so that nothing is compiled twice.
    cargo build --locked --workspace --example "$1"
    cd "$CALLER" || exit
    exec "$TARGET_DIR/debug/examples/$1" "${@:2}"
}
