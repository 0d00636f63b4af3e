#!/usr/bin/env bash
# Fails if a program that compiles against the released commit would not compile
# against this tree. It needs apidiff on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT

module=$(go list -m)
git archive "$(<scripts/released)" | tar -x -C "$tmp"
(cd "$tmp" && apidiff -m -w api "$module")

# apidiff passes over internal packages, and exits with 0 whatever it finds.
changes=$(apidiff -m -incompatible "$tmp/api" "$module" 2> >(grep -v '^Ignoring internal package' >&2))
if [[ $changes ]]; then
  echo "$changes" >&2
  exit 1
fi
