# Rehearses the matrix's pending pairs and trials, in jobs of one stack each, and proposes the results.
# Values from inputs and from the matrix reach the shell only as variables, never as script text.
name: Rehearse

on:
  workflow_call:
    inputs:
      branch:
        description: Rehearse this branch, and add the results to it.
        type: string
        default: ""
  workflow_dispatch:
    inputs:
      engine:
        description: Only this engine.
        default: ""
      again:
        description: Also repeat these, separated by spaces (failed inconclusive stand-in rehearsed built).
        default: ""

permissions:
  contents: read

concurrency:
  group: rehearse

defaults:
  run:
    shell: bash

env:
  AGAIN: ${{ inputs.again }}

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      pending: ${{ steps.plan.outputs.pending }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.branch }}
          persist-credentials: false
      - uses: ./.github/actions/install
      - id: plan
        name: Plan
        env:
          ENGINE: ${{ inputs.engine }}
        run: |
          read -ra again <<< "$AGAIN"
          envbuild rehearse --list --json ${ENGINE:+"--engine=$ENGINE"} "${again[@]/#/--again=}" |
            jq --raw-output '"pending=\(.pending | tojson)"' >> "$GITHUB_OUTPUT"

  rehearse:
    name: rehearse ${{ matrix.stack }}
    needs: plan
    if: needs.plan.outputs.pending != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.pending) }}
    # An x86_64 machine with Docker and 25 GB of free disk. It needs no GPU.
    runs-on: ${{ vars.REHEARSAL_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 350
    steps:
      # A hosted runner promises 14 GB, and is thrown away after the job.
      - name: Make room
        if: runner.environment == 'github-hosted'
        run: |
          sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift \
            "$RUNNER_TOOL_CACHE/CodeQL"
          df --human-readable .
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.branch }}
          persist-credentials: false
      - uses: ./.github/actions/install
      # The folder gets only this job's results, so no job overwrites another's with an older one.
      - name: Rehearse
        timeout-minutes: 330
        env:
          STACK: ${{ matrix.stack }}
          BUILDER: ${{ matrix.builder }}
        run: |
          read -ra again <<< "$AGAIN"
          envbuild rehearse --out shard --builder "$BUILDER" "${again[@]/#/--again=}" -- "$STACK"
      # Also after a failure or the time limit: what was found counts, and the next run does the rest.
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: evidence-${{ matrix.stack }}
          path: shard/matrices/evidence/
          overwrite: true
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: reports-${{ matrix.stack }}
          path: shard/reports/
          overwrite: true

  plan-trials:
    runs-on: ubuntu-latest
    outputs:
      stacks: ${{ steps.plan.outputs.stacks }}
      again: ${{ steps.plan.outputs.again }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.branch }}
          persist-credentials: false
      - uses: ./.github/actions/install
      - id: plan
        name: Plan
        env:
          ENGINE: ${{ inputs.engine }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: |
          again=()
          for result in failed inconclusive; do
            if [[ " $AGAIN " == *" $result "* ]]; then again+=("--again=$result"); fi
          done
          echo "again=${again[*]}" >> "$GITHUB_OUTPUT"
          envbuild rehearse --trials --list --json "${again[@]}" > trials.json
          jq --raw-output '.unread[] | "::warning::No config of \(.model)"' trials.json
          jq --raw-output '[.pending[].stack | select(startswith(env.ENGINE))] | "stacks=\(unique | tojson)"' \
            trials.json >> "$GITHUB_OUTPUT"

  trials:
    name: trials of ${{ matrix.stack }}
    needs: plan-trials
    if: needs.plan-trials.outputs.stacks != '[]'
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.plan-trials.outputs.stacks) }}
    runs-on: ${{ vars.REHEARSAL_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 350
    steps:
      # The sandbox needs user namespaces, which Ubuntu withholds by default.
      - name: Make room, and allow the sandbox
        if: runner.environment == 'github-hosted'
        run: |
          sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift \
            "$RUNNER_TOOL_CACHE/CodeQL"
          sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.branch }}
          persist-credentials: false
      - uses: ./.github/actions/install
      # The most used kinds come first, and the next run does what the time did not allow.
      - name: Try
        timeout-minutes: 330
        env:
          STACK: ${{ matrix.stack }}
          FLAGS: ${{ needs.plan-trials.outputs.again }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: |
          read -ra flags <<< "$FLAGS"
          envbuild rehearse --trials "${flags[@]}" -- "$STACK"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: tried-${{ matrix.stack }}
          path: matrices/tried/${{ matrix.stack }}.json
          overwrite: true

  propose:
    needs: [rehearse, trials]
    if: ${{ !cancelled() && (needs.rehearse.result != 'skipped' || needs.trials.result != 'skipped') }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.branch }}
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      # In place, so that the shipped data is this checkout's.
      - run: pip install --quiet --editable .
      - uses: actions/download-artifact@v8
        with:
          pattern: evidence-*
          path: matrices/evidence
          merge-multiple: true
      - uses: actions/download-artifact@v8
        with:
          pattern: tried-*
          path: matrices/tried
          merge-multiple: true
      - name: Propose the results
        env:
          BRANCH: ${{ inputs.branch }}
          # A pull request opened with the default token starts no workflow, so CI needs one of its own.
          GH_TOKEN: ${{ secrets.REFRESH_TOKEN || github.token }}
        run: |
          envbuild refresh --check
          python tools/write_matrix_docs.py
          git add --all matrices docs/matrix.md README.md
          if git diff --cached --quiet; then exit 0; fi
          { echo '~~~'; envbuild rehearse --list; echo '~~~'; } > "$RUNNER_TEMP/body.md"
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message 'Add evidence to the matrix' --message 'Pending pairs and trials were run.'
          gh auth setup-git
          if [ -n "$BRANCH" ]; then
            git push origin "HEAD:refs/heads/$BRANCH"
            exit 0
          fi
          git push origin "HEAD:refs/heads/rehearse-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          gh pr create --head "rehearse-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT" --title 'Add evidence to the matrix' \
            --body-file "$RUNNER_TEMP/body.md"
