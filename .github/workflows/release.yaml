# Publishes the tag vX.Y.Z to the registry and the releases of the repository that it runs in.
# actionlint has checked this file. It has not been run.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  release:
    runs-on: ubuntu-24.04 # has Python, Helm, Docker with buildx, jq and gh
    timeout-minutes: 90 # the arm64 image is built under emulation
    permissions:
      contents: write # the release
      packages: write # the image and the chart
      id-token: write # signing without a key
    env:
      REGISTRY: ghcr.io
      TAG: ${{ github.ref_name }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - name: Name the image, in the lower case that a registry needs
        run: echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"

      # This comes before any push, since it refuses a tag that is not the version.
      - name: Build the wheel, the chart, the manifests and the SBOM
        run: make release

      - uses: docker/setup-qemu-action@96fe6ef7f33517b61c61be40b68a1882f3264fb8 # v4.2.0
        with:
          platforms: arm64

      - uses: sigstore/cosign-installer@6f9f17788090df1f26f669e9d70d6ae9567deba6 # v4.1.2

      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"

      - name: Build, push and sign the image
        run: |
          docker buildx create --use
          docker buildx build . --push --tag "$IMAGE:$TAG" --platform linux/amd64,linux/arm64 --sbom=true \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --metadata-file "$RUNNER_TEMP/image.json"
          digest=$(jq --exit-status --raw-output '."containerimage.digest"' "$RUNNER_TEMP/image.json")
          cosign sign --yes --recursive "$IMAGE@$digest"

      - name: Push the chart
        run: helm push "dist/descheduler-${TAG#v}.tgz" "oci://$IMAGE/charts"

      - name: Sign the checksums, and publish the files with the changelog's entry
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cosign sign-blob --yes --bundle dist/SHA256SUMS.sigstore.json dist/SHA256SUMS
          awk -v version="${TAG#v}" '/^## / { within = ($2 == version); next } within' CHANGELOG.md > "$RUNNER_TEMP/notes.md"
          gh release create "$TAG" dist/* --verify-tag --notes-file "$RUNNER_TEMP/notes.md"
