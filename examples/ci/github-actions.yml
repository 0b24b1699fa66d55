# Save as .github/workflows/drill.yml. It expects experiment.json, and the repository variable
# MLTRAIN_GIT_URL: a git repository of chaostoolkit-mltrain, as URL@COMMIT.
name: Preemption drill

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

# One drill at a time, and never one that is cancelled half way.
concurrency:
  group: preemption-drill
  cancel-in-progress: false

jobs:
  drill:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # Add what a local trainer needs.
      - name: Install
        env:
          MLTRAIN_GIT_URL: ${{ vars.MLTRAIN_GIT_URL }}
        run: pip install "git+$MLTRAIN_GIT_URL#egg=chaostoolkit-mltrain"

      # The review decides, so the runner's own exit code does not.
      - name: Run the drill
        continue-on-error: true
        timeout-minutes: 45
        run: |
          rm -f journal.json
          exec chaos --no-version-check run experiment.json

      - name: Undo what a killed run left behind
        if: always()
        run: chaos --no-version-check mltrain recover experiment.json

      - name: Review
        if: always()
        run: >-
          chaos --no-version-check mltrain review journal.json
          --markdown "$GITHUB_STEP_SUMMARY" --html review/report.html --junit review/junit.xml

      # The journal is not uploaded, since it can hold secrets.
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: drill-report
          path: review/
