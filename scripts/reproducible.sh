#!/bin/bash
# Sourced at the repository's root. Keeps the folder, the time and the user out of what is built.
# Files are dated SOURCE_DATE_EPOCH, or else as the last commit is.

umask 022
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export SOURCE_DATE_EPOCH LC_ALL=C TZ=UTC CARGO_HOME=${CARGO_HOME:-$HOME/.cargo}
export CARGO_INCREMENTAL=0 CARGO_PROFILE_RELEASE_STRIP=debuginfo
export CARGO_ENCODED_RUSTFLAGS=--remap-path-prefix=$CARGO_HOME=cargo$'\x1f'--remap-path-prefix=$PWD=softverbs
