#!/bin/sh
# Runs while the image is built. apt runs only for what the base lacks, and all that it installs is
# listed in unpinned.txt.
#   system.sh python X.Y          Python with venv and headers, and the user with a home
#   system.sh packages NAME...    Debian packages
set -eu
umask 022

installed() {
    dpkg-query --show --showformat '${db:Status-Status} ${Package}=${Version}\n' "$@" 2>/dev/null |
        sed -n 's/^installed //p'
}

add_line() {
    grep -qsxF "$1" "$2" || echo "$1" >>"$2"
}

apt_install() {
    if ! command -v apt-get >/dev/null; then
        echo "envbuild: the base image lacks $* and has no apt. Use a Debian or Ubuntu base." >&2
        exit 1
    fi
    installed >/tmp/before
    apt-get update
    if ! DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"; then
        echo "envbuild: the base image lacks $*, which apt could not install." >&2
        exit 1
    fi
    installed | grep -vxFf /tmp/before >>/opt/envbuild/unpinned.txt || true
    apt-get clean
    rm -rf /tmp/before /var/lib/apt/lists/* /var/log/apt /var/log/dpkg.log /var/log/alternatives.log \
        /var/cache/ldconfig/aux-cache /var/cache/debconf/*-old /var/lib/dpkg/*-old
}

step=$1
shift
if [ "$step" = python ]; then
    # A base may have these, as an earlier image of envbuild's does.
    rm -rf /opt/venv /opt/envbuild
    mkdir -p /opt/envbuild /home/envbuild/.cache/huggingface/hub
    chmod -R 777 /home/envbuild
    # useradd would write today's date.
    add_line 'envbuild:x:10001:10001::/home/envbuild:/bin/sh' /etc/passwd
    add_line 'envbuild:x:10001:' /etc/group
    check='import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
    "python$1" -B -c "$check" 2>/dev/null || apt_install ca-certificates "python$1-dev" "python$1-venv"
else
    for wanted; do
        shift
        case "$(installed "${wanted%%=*}")" in
            "${wanted%%[:=]*}=${wanted#*=}") ;;
            "") set -- "$@" "$wanted" ;;
            *) [ "${wanted#*=}" = "$wanted" ] || set -- "$@" "$wanted" ;;
        esac
    done
    [ $# -eq 0 ] || apt_install "$@"
fi
