name: bisect sweep

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read
  issues: read # "write" to file the drafts

concurrency: bisect-sweep

jobs:
  sweep:
    runs-on: ubuntu-latest
    env:
      BISECT_INSTALL: @SOURCE@ # the git URL or the wheel of matrix-bisect
      BISECT_HOME: ${{ github.workspace }}/.bisect
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a search needs the history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Restore the history
        uses: actions/cache/restore@v4
        with:
          path: .bisect
          key: bisect-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: bisect-history-
      - run: python -m pip install "${BISECT_INSTALL:?set it in this workflow}"
      - name: List the open issues
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh issue list --limit 10000 --json number,title,body,url,state > "$RUNNER_TEMP/issues.json"
      - run: bisect sweep --out "$RUNNER_TEMP/report" --budget 2h --issues "$RUNNER_TEMP/issues.json"
      - name: Save the history
        if: always()
        uses: actions/cache/save@v4
        with:
          path: .bisect
          key: bisect-history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: ${{ runner.temp }}/report
      # Nothing is posted unless you add this step:
      # - if: always()
      #   env: { GH_TOKEN: "${{ github.token }}" }
      #   run: find "$RUNNER_TEMP/report/drafts" -name '*.md' | while read -r f; do gh issue create --title "$(cat "${f%.md}.title")" --body-file "$f"; done
