#!/bin/sh
# Makes the certificates in this folder, which protect nothing. It needs OpenSSL 3.0, since later
# versions cannot make an X.509 v1 certificate.
set -eu
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
touch "$work/index"
cat > "$work/config" <<END
[ca]
default_ca = own
[own]
database = $work/index
new_certs_dir = $work
serial = $work/serial
default_md = sha256
unique_subject = no
policy = policy
[policy]
commonName = supplied
[authority]
basicConstraints = critical, CA:TRUE
[client]
extendedKeyUsage = clientAuth
[server]
subjectAltName = IP:127.0.0.1, DNS:p521.test
[self_signed]
basicConstraints = critical, CA:TRUE
subjectAltName = IP:127.0.0.1, DNS:self-signed.test, DNS:expired.test
END

# issue NAME CURVE ISSUER LAST_YEAR [EXTENSIONS]
issue() {
    openssl ecparam -genkey -name "$2" -out "$1.key"
    openssl req -new -key "$1.key" -subj "/CN=$1" -out "$work/request"
    if [ "$3" = "$1" ]; then signer=-selfsign; else signer="-cert $3.crt"; fi
    openssl ca -batch -notext -rand_serial -config "$work/config" $signer -keyfile "$3.key" -in "$work/request" \
        -startdate 20200101000000Z -enddate "${4}0101000000Z" ${5:+-extensions $5} -out "$1.crt"
}

issue authority prime256v1 authority 2120 authority
issue server prime256v1 authority 2120 server
issue client prime256v1 authority 2120 client
issue expired-client prime256v1 authority 2021 client
issue v1-client prime256v1 authority 2120
issue p521-authority secp521r1 p521-authority 2120 authority
issue p521-server secp521r1 p521-authority 2120 server
issue p521-client secp521r1 p521-authority 2120 client
issue self-signed prime256v1 self-signed 2120 self_signed
issue expired-self-signed prime256v1 expired-self-signed 2021 self_signed
rm authority.key p521-authority.key
