# Publishes the images, the binaries and the chart for a tag such as v0.1.0. See docs/deployment.md.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    # The image gets this container's C libraries, and the binary needs a glibc at least as new.
    container: rust:1.95-bookworm
    timeout-minutes: 90
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag, the crate and the chart agree
        run: |
          version=${GITHUB_REF_NAME#v}
          test "$(cargo pkgid --package plimsoll | sed 's/.*[#@]//')" = "$version"
          grep -Fx "version: $version" deploy/helm/plimsoll/Chart.yaml
          grep -Fx "appVersion: $version" deploy/helm/plimsoll/Chart.yaml
      - name: Build the binary and the image
        run: |
          cargo build --release --locked
          mkdir dist
          name=plimsoll-${GITHUB_REF_NAME#v}-linux-$ARCHITECTURE
          tar -czf "dist/$name.tar.gz" LICENSE -C target/release plimsoll
          deploy/image/build target/release/plimsoll "dist/$name.oci.tar"
      - name: Run the demo on the image's file system, as its user
        run: |
          deploy/image/make-root target/release/plimsoll /image
          chroot --userspec=65532:65532 /image /usr/bin/plimsoll demo
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.architecture }}
          path: dist
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Name the release and log in
        run: |
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Package the chart, with the published image as its default
        run: |
          values=deploy/helm/plimsoll/values.yaml
          sed -i "s|^  repository: plimsoll$|  repository: $REGISTRY/plimsoll|" "$values"
          grep -F "repository: $REGISTRY/plimsoll" "$values"
          helm package deploy/helm/plimsoll --destination dist
      - name: Push the images and the chart
        run: |
          image=$REGISTRY/plimsoll:$VERSION
          for architecture in amd64 arm64; do
            skopeo copy --authfile ~/.docker/config.json \
              "oci-archive:dist/plimsoll-$VERSION-linux-$architecture.oci.tar" \
              "docker://$image-$architecture"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          helm push "dist/plimsoll-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Create the release
        run: |
          (cd dist && sha256sum plimsoll-* >SHA256SUMS)
          options=(--verify-tag --generate-notes)
          if [[ $VERSION == *-* ]]; then options+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${options[@]}" dist/*
