---
name: GPU fleet
"on":
  schedule:
    - cron: "0 5 * * *"
  workflow_dispatch:
concurrency: gpu-fleet
jobs:
  site:
    runs-on: self-hosted  # it must reach the nodes and the API server
    steps:
      - uses: actions/checkout@v4
      - name: Install
        run: |
          python3 -m venv .venv
          .venv/bin/pip install "ansible-core>=2.19" ansible-runner kubernetes jmespath
          .venv/bin/ansible-galaxy collection install "git+${{ vars.GPUFLEET_OPS_REPOSITORY }}"
      - name: Write the keys
        env:
          SSH_KEY: ${{ secrets.SSH_KEY }}
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
        run: |
          umask 077
          printenv SSH_KEY > "$RUNNER_TEMP/key"
          printenv KUBECONFIG_TEXT > "$RUNNER_TEMP/kubeconfig"
      - name: Run
        env:
          ANSIBLE_PRIVATE_KEY_FILE: ${{ runner.temp }}/key
          ANSIBLE_SSH_COMMON_ARGS: -o UserKnownHostsFile=${{ github.workspace }}/known_hosts  # keep it in the repository
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
        run: PATH="$PWD/.venv/bin:$PATH" runner/run inventory artifacts
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: fleet-report
          path: artifacts
