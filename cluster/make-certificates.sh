#!/bin/sh
# Usage: make-certificates.sh DIRECTORY [DAYS]
# Makes an authority for one cluster, and the certificate that all its members present.
set -eu
directory=${1:?"usage: make-certificates.sh DIRECTORY [DAYS]"}
days=${2:-365}

for file in ca.crt tls.crt tls.key; do
    if [ -e "$directory/$file" ]; then
        echo "$directory/$file exists, and a cluster may be using it. Name a new directory." >&2
        exit 1
    fi
done

umask 077
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT # with the authority's key, so that it never signs again
(
    cd "$scratch"
    cat >openssl.cnf <<END
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
[member]
basicConstraints = critical, CA:FALSE
extendedKeyUsage = serverAuth, clientAuth
END
    openssl ecparam -genkey -name prime256v1 -noout -out ca.key
    openssl ecparam -genkey -name prime256v1 -noout -out tls.key
    openssl req -new -x509 -config openssl.cnf -extensions authority -sha256 -days "$days" \
        -subj "/CN=dcv authority" -key ca.key -out ca.crt
    openssl req -new -config openssl.cnf -subj "/CN=dcv member" -key tls.key -out tls.csr
    openssl x509 -req -extfile openssl.cnf -extensions member -sha256 -days "$days" \
        -in tls.csr -CA ca.crt -CAkey ca.key -set_serial 1 -out tls.crt
)
mkdir -p "$directory"
mv "$scratch/ca.crt" "$scratch/tls.crt" "$scratch/tls.key" "$directory"
