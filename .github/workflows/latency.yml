# Fails a pull request that raises the latency of the model. Both revisions run on the same runner.
# To check your own model, change MODEL to its path, and the install lines to your copy of edgedenoise.
name: latency

on: pull_request

permissions:
  contents: read

env:
  MODEL: runtime/edgedenoise_runtime/weights/edge.onnx

jobs:
  latency:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/checkout@v6
        with:
          path: change
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - name: Measure the base
        run: |
          pip install "./base[openvino]"
          edgedenoise bench "base/$MODEL" --save baseline.json
      - name: Compare the pull request with the base
        run: |
          pip install "./change[openvino]"
          edgedenoise bench "change/$MODEL" --compare baseline.json --max-regression 10% --markdown summary.md
      - name: Publish the tables
        if: always() && hashFiles('summary.md') != ''
        run: cat summary.md >> "$GITHUB_STEP_SUMMARY"
