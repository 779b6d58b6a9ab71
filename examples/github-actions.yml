# Copy to .github/workflows/, beside gate.sh and your method. The build fails when the method does not hold up.
name: Compare with k-NN
on: [push]

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install pandas scikit-learn
      - run: sh examples/gate.sh data/dataset.csv "my-method" python examples/my_method.py
        env:
          BEATKNN_URL: ${{ vars.BEATKNN_URL }}
          BEATKNN_TOKEN: ${{ secrets.BEATKNN_TOKEN }}
          # Or `better`. Add AGAINST, another method's name, to compare with that in place of tuned k-NN.
          REQUIRE: not_worse
          MARGIN: "0.05"
          # For a suite, give its name in place of the file. To stop regressions, use REQUIRE: no_regression with
          # AGAINST_COMMIT: a commit that has run here before.
          COMMIT: ${{ github.sha }}
