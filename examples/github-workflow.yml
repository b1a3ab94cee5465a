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
      - name: Run
        env:
          SSH_KEY: ${{ secrets.SSH_KEY }}
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
          ANSIBLE_PRIVATE_KEY_FILE: ${{ runner.temp }}/key
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
        run: |
          (umask 077; printenv SSH_KEY > "$ANSIBLE_PRIVATE_KEY_FILE"; printenv KUBECONFIG_TEXT > "$KUBECONFIG")
          PATH="$PWD/.venv/bin:$PATH" runner/run inventory artifacts
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: fleet-report
          path: artifacts
