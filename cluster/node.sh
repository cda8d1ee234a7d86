#!/bin/sh
# Runs one member of a cluster under mutual TLS, with the settings in dask.yaml.
set -eu

fail() {
    printf '%s\n' "$@" >&2
    exit 2
}

usage="usage: node.sh scheduler CERTIFICATES tls://HOST:PORT [options of dask scheduler]
       node.sh worker    CERTIFICATES tls://HOST:PORT [options of dask worker]
       node.sh driver    CERTIFICATES tls://HOST:PORT COMMAND..."
[ $# -ge 3 ] || fail "$usage"
role=$1 certificates=$2 address=$3
shift 3

case $address in
tls://*) ;;
*) fail "The scheduler's address must start with tls://; got $address." ;;
esac
for file in ca.crt tls.crt tls.key; do
    [ -r "$certificates/$file" ] ||
        fail "Cannot read $certificates/$file. Copy here what make-certificates.sh made."
done
certificates=$(realpath "$certificates")

DASK_CONFIG=$(dirname "$(realpath "$0")")/dask.yaml
[ -r "$DASK_CONFIG" ] || fail "Cannot read $DASK_CONFIG. Copy it along with node.sh."
export DASK_CONFIG
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$certificates/ca.crt"
for member in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${member}__CERT=$certificates/tls.crt"
    export "DASK_DISTRIBUTED__COMM__TLS__${member}__KEY=$certificates/tls.key"
done

# Dask starts an HTTP server even with no dashboard, by default on every interface.
case $role in
scheduler)
    exec dask scheduler --host "$address" --no-dashboard --dashboard-address 127.0.0.1:0 "$@"
    ;;
worker) # -1 is a process for each core
    exec dask worker "$address" --nworkers -1 --nthreads 1 \
        --no-dashboard --dashboard-address 127.0.0.1:0 "$@"
    ;;
driver)
    [ $# -ge 1 ] || fail "$usage"
    export DASK_SCHEDULER_ADDRESS="$address"
    exec "$@"
    ;;
*) fail "$usage" ;;
esac
