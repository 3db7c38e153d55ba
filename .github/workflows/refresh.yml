# Derives the matrix from the index again, proposes what changed as a pull request, and then rehearses that.
name: Refresh

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

concurrency:
  group: refresh

jobs:
  refresh:
    runs-on: ${{ vars.REFRESH_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 350
    outputs:
      branch: ${{ steps.propose.outputs.branch }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      # In place, so that the shipped data is this checkout's.
      - run: pip install --quiet --editable .
      - uses: actions/cache/restore@v6
        with:
          path: ~/.cache/envbuild/facts
          key: facts-${{ github.run_id }}
          restore-keys: facts-
      - name: Refresh
        timeout-minutes: 330
        run: |
          envbuild refresh
          envbuild refresh --check
          python tools/write_matrix_docs.py
      # Also after a failure, so that the next run resumes.
      - uses: actions/cache/save@v6
        if: ${{ !cancelled() }}
        with:
          path: ~/.cache/envbuild/facts
          key: facts-${{ github.run_id }}
      - id: propose
        name: Open a pull request
        env:
          # A pull request opened with the default token starts no workflow, so CI needs one of its own.
          GH_TOKEN: ${{ secrets.REFRESH_TOKEN || github.token }}
        run: |
          git add --all matrices lockfiles dockerfiles docs/matrix.md README.md
          if git diff --cached --quiet; then exit 0; fi
          mkdir "$RUNNER_TEMP/before"
          git archive HEAD matrices lockfiles | tar --extract --directory "$RUNNER_TEMP/before"
          envbuild diff "$RUNNER_TEMP/before" . --format markdown > "$RUNNER_TEMP/body.md"
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message 'Refresh the matrix' --message 'The index has new releases.'
          gh auth setup-git
          git push --force origin HEAD:refs/heads/refresh
          echo branch=refresh >> "$GITHUB_OUTPUT"
          if [ "$(gh pr list --head refresh --json number --jq length)" = 0 ]; then
            gh pr create --head refresh --title 'Refresh the matrix' --body-file "$RUNNER_TEMP/body.md"
          else
            gh pr edit refresh --body-file "$RUNNER_TEMP/body.md"
          fi

  # With nothing new, it takes up what an earlier run had no time for.
  rehearse:
    needs: refresh
    uses: ./.github/workflows/rehearse.yml
    with:
      branch: ${{ needs.refresh.outputs.branch }}
    secrets: inherit
