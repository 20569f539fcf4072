# shellcheck shell=sh
# Sourced by the other scripts, which set $root to the checkout.

fail() {
    printf '%s\n' "$*" >&2
    exit 2
}

# Prints the interpreter's version, such as 3.12, if it is new enough.
usable_version() {
    "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2]); sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

# Sets $python and $version.
find_python() {
    if [ -n "${PYTHON:-}" ]; then
        python=$PYTHON
        version=$(usable_version "$python") && return
        [ -n "$version" ] || fail "PYTHON=$python cannot be run. Name an installed Python, 3.11 or newer."
        fail "PYTHON=$python is Python $version, but aimo-runner needs 3.11 or newer."
    fi
    for python in python3 python3.13 python3.12 python3.11 python; do
        version=$(usable_version "$python") && return
    done
    fail "aimo-runner needs Python 3.11 or newer, and found none on PATH. Install one, or name it: PYTHON=/path/to/python3 $0"
}

# Sets $venv to an environment that holds this checkout with the extra $1.
ensure_venv() {
    find_python
    venv="${root:?}/.venv-$1-$version"
    # An environment holds absolute paths, so a checkout that has moved needs a new one.
    wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"
    if [ -x "$venv/bin/python" ] && [ "$(cat "$venv/installed" 2>/dev/null)" = "$wanted" ]; then
        return
    fi
    echo "Installing aimo-runner[$1] into $venv (once; about a minute)" >&2
    "$python" -m venv --clear "$venv" >&2 ||
        fail "Could not make a virtual environment. On Debian or Ubuntu: apt install python$version-venv"
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
        --constraint constraints.txt --editable ".[$1]" >&2) ||
        fail "The installation failed, as pip explains above. Run this again once that is put right."
    # pip would compile on one core, and every library's own tests too.
    "$venv/bin/python" -m compileall -qq -j 0 -x 'site-packages/(pip|setuptools|.*/tests)/' "$venv/lib" || true
    printf '%s\n' "$wanted" >"$venv/installed"
}
