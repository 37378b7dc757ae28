# A tag such as v0.1.0 makes a draft release, with the binary and the wheel.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    # Later images restrict the user namespaces that the tests need.
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - run: sudo --preserve-env env "PATH=$CONDA/bin:$PATH" scripts/test

  release:
    needs: test
    runs-on: ubuntu-22.04
    permissions:
      contents: write
      id-token: write
      attestations: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 && rustup default 1.95
      - name: Build
        run: |
          python3 -m pip wheel --no-deps --wheel-dir dist ./python
          test "$(target/release/scabbard --version)" = "scabbard ${GITHUB_REF_NAME#v}"
          tar --create --gzip --file "dist/scabbard-$GITHUB_REF_NAME-x86_64-linux.tar.gz" LICENSE --directory target/release scabbard
          (cd dist && sha256sum -- * >../SHA256SUMS) && mv SHA256SUMS dist
      - name: Check the install routes
        run: |
          pipx install uv
          scripts/check-install dist/*.whl
      - uses: actions/attest-build-provenance@v2
        with:
          subject-path: dist/*
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
