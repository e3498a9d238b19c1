# shellcheck shell=bash
# Unpacks Debian's packages into a folder, with an apt configuration of its own. It needs no root.

debian_release() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

# The mirror that this system uses for the suite with this ending, such as -security.
mirror() {
    # shellcheck disable=SC2016 # apt expands the field.
    apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Created-By: Packages' 'Component: main' \
        "Release: $(debian_release)$1" | head -1 | grep .
}

# Takes the folder, an architecture, a release such as bookworm, and the packages, which come with all that they need.
#
# The architecture `host` leaves out what this system has installed already, but for Rust, which must find the standard
# library of another target beside itself.
unpack() {
    local folder=$1 architecture=$2 release=$3 apt=$1.apt plan step package version wanted=() file link
    shift 3
    [[ $(cat "$folder/.packages" 2>/dev/null) != "$release $*" ]] || return 0
    say "Unpacking into $folder, from Debian $release for $architecture: $*"
    rm -rf "$folder"
    mkdir -p "$apt"/{lists,archives}/partial "$folder"/usr/{bin,sbin,lib,lib64}
    ln -s usr/{bin,sbin,lib,lib64} "$folder"

    local options=(-qq -o Dir::Etc::sourcelist="$apt/sources.list" -o Dir::Etc::sourceparts=/dev/null
        -o Dir::State::status=/dev/null -o Dir::State::lists="$apt/lists" -o Dir::Cache="$apt"
        -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)")
    [[ $architecture == host ]] || options+=(-o APT::Architecture="$architecture" -o APT::Architectures="$architecture")
    local line='deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]' main security
    main=$(mirror '') || fail "apt has no source for Debian's own packages"
    security=$(mirror -security) || fail "apt has no source for Debian's security updates"
    echo "$line $main $release main" >"$apt/sources.list"
    if [[ $release != sid ]]; then
        printf '%s\n' "$line $main $release-backports main" "$line $security $release-security main" >>"$apt/sources.list"
    fi
    apt-get "${options[@]}" update
    plan=$(apt-get "${options[@]}" install --simulate --no-install-recommends "$@")
    while read -r step package version _; do
        if [[ $step == Inst ]] && ! { [[ $architecture == host && $package != *-web* ]] && is_installed "$package"; }; then
            wanted+=("$package=${version#(}")
        fi
    done <<<"$plan"
    (cd "$apt/archives" && apt-get "${options[@]}" download "${wanted[@]}")

    # shellcheck disable=SC2016 # The inner shell expands them.
    find "$apt/archives" -name '*.deb' -print0 | xargs -0 -r -P "$(nproc)" -I {} sh -c \
        'dpkg-deb --fsys-tarfile "$1" | tar -x --keep-directory-symlink --exclude=./usr/share/doc -C "$2"' sh {} "$folder"
    # An absolute link would lead out of the folder.
    find "$folder" -lname '/*' -printf '%p\0%l\0' | while IFS= read -rd '' file && IFS= read -rd '' link; do
        ln -sfn "$(realpath -m --no-symlinks --relative-to="$(dirname "$file")" "$folder$link")" "$file"
    done
    rm -rf "$apt"
    echo "$release $*" >"$folder/.packages"
}
