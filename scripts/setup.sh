# shellcheck shell=bash
# Installs what the other scripts need on Debian 12 or 13, and says so first. They source it from the top of the checkout.

say() {
    printf '\n==> %s\n' "$*" >&2
}

fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

is_installed() {
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]]
}

need_packages() {
    command -v apt-get >/dev/null || fail "this script installs with apt-get; elsewhere, install these yourself: $*"
    local package missing=() as_root=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    say "Installing with apt-get: ${missing[*]}"
    if ((EUID != 0)); then
        command -v sudo >/dev/null || fail "that needs root, and there is no sudo"
        as_root=(sudo)
    fi
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Whether cargo is at least version $1, and has the subcommands that follow.
rust_will_do() {
    local wanted=$1 found tool
    shift
    found=$(cargo --version 2>/dev/null | cut -d ' ' -f 2) || return 1
    [[ -n $found ]] && printf '%s\n' "$wanted" "$found" | sort --version-sort --check=quiet || return 1
    for tool in "$@"; do
        cargo "$tool" --version >/dev/null 2>&1 || return 1
    done
}

# Takes the cargo subcommands that are needed besides the built-in ones. It leaves the default toolchain as it is.
need_rust() {
    local wanted
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    rust_will_do "$wanted" "$@" && return

    if command -v rustup >/dev/null; then
        say "Installing Rust $wanted with rustup"
        if rustup toolchain install "$wanted" --profile minimal --component clippy,rustfmt --no-self-update; then
            export RUSTUP_TOOLCHAIN=$wanted
            rust_will_do "$wanted" "$@" && return
        fi
    fi
    # Debian's plain rustc is too old. It keeps this one current for its browsers.
    need_packages rustc-web cargo-web rustfmt-web rust-web-clippy
    PATH=/usr/bin:$PATH
    rust_will_do "$wanted" "$@" || fail "jitsan needs Rust $wanted or newer; get it from https://rustup.rs"
}

need_llvm() {
    need_packages ca-certificates g++ libffi-dev libzstd-dev zlib1g-dev "${@/%/-dev}"
}

# The tests look for their Python programs in target/python.
need_python() {
    local environment=target/python
    cmp -s tests/requirements.txt $environment/requirements.txt && return
    need_packages python3-venv
    say "Installing into $environment with pip: $(xargs <tests/requirements.txt)"
    /usr/bin/python3 -m venv --clear $environment
    $environment/bin/pip install --quiet --requirement tests/requirements.txt
    cp tests/requirements.txt $environment/
}

# These pytest plugins act on every run that can import them, so only the tests that ask for them get them.
need_pytest_plugins() {
    local folder=target/pytest-plugins
    cmp -s tests/stress/plugins.txt $folder/plugins.txt && return
    say "Installing into $folder with pip: $(xargs <tests/stress/plugins.txt)"
    rm -rf $folder
    target/python/bin/pip install --quiet --no-deps --target $folder --requirement tests/stress/plugins.txt
    cp tests/stress/plugins.txt $folder/
}

# Takes a package that Debian lacks, its version, and options for micromamba. The tests look in target/NAME-VERSION.
need_conda() {
    local folder=target/$1-$2
    [[ ! -s $folder/conda-meta/history ]] || return 0
    command -v micromamba >/dev/null || fail "$1 $2 comes from conda-forge; install micromamba to fetch it"
    say "Installing $1 $2 into $folder with micromamba"
    micromamba create --quiet --yes --root-prefix "$PWD/target/mamba" --prefix "$PWD/$folder" --channel conda-forge "${@:3}" "$1=$2"
}

# The linters for the report's script, and what drives Chromium.
need_node() {
    command -v npm >/dev/null || need_packages nodejs npm
    cmp -s tests/browser/{,node_modules/}package-lock.json && return
    say "Installing into tests/browser/node_modules with npm"
    npm ci --silent --prefix tests/browser
    cp tests/browser/{,node_modules/}package-lock.json
}
