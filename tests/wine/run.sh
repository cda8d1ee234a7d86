#!/bin/sh
# Usage: run.sh DIRECTORY [CHECK...], where `make test-wine` has put Windows Python and its packages.
set -eu
windows=$1 here=$(dirname "$(realpath "$0")")
shift
export WINEPREFIX="$windows/prefix" WINEDEBUG=-all
export WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=;ucrtbase=n,b"
export PYTHONPATH="Z:$here/../..;Z:$windows/packages"
# Dask refines the coarse clock of Windows by watching it stand still, which Wine's never does.
sed -i 's/^if WINDOWS and sys.version_info < (3, 13):/if False:/' \
    "$windows/packages/distributed/metrics.py"
wine winecfg -v win10
# Through a pipe, since Python under Wine cannot use every kind of file as a standard stream.
: | wine "$windows/python/python.exe" -u "Z:$here/smoke.py" "$@" 2>&1 | tee "$windows/log"
grep -q "^All checks passed" "$windows/log"
