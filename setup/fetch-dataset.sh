#!/usr/bin/env bash
# Fetches Fashion-MNIST into the user's own data folder, unless it is installed already.
# LOCKSTEP_DATASET_URL names a mirror.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=setup/common.sh
source "$here/common.sh"

url=${LOCKSTEP_DATASET_URL:-https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion}

if has_dataset; then
  say "Fashion-MNIST is already installed"
  exit
fi

say "fetching Fashion-MNIST (30 MB) from $url into $user_datasets"
mkdir -p "$user_datasets"
# Download into a temporary folder, and rename it only when all four files have been verified.
draft=$(mktemp -d "$user_datasets/.fashion-mnist-XXXXXX")
trap 'rm -rf "$draft"' EXIT

# The checksums are of the unpacked files, since mirrors compress them differently.
while read -r expected name; do
  curl --fail --silent --show-error --location --connect-timeout 20 --speed-limit 100 \
    --speed-time 60 --max-filesize 100000000 --output "$draft/$name.gz" --url "$url/$name.gz" ||
    die "could not fetch $name.gz"
  found=$(gzip -dc "$draft/$name.gz" 2>/dev/null | sha256sum) || die "$name.gz is not whole gzip data"
  [[ ${found%% *} == "$expected" ]] || die "$name.gz has the wrong checksum"
done <"$here/fashion-mnist.sha256"

chmod 755 "$draft"
mv -T "$draft" "$user_datasets/fashion-mnist"
