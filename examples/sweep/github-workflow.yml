---
# Name a lasting host in the group `orchestrator`: it knows the runs, and when each host was checked.
name: GPU fleet sweep
"on":
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:
concurrency: gpu-fleet-sweep
jobs:
  sweep:
    runs-on: self-hosted  # it must reach the nodes and the API server
    timeout-minutes: 55  # well above the sweep's own budget
    steps:
      - uses: actions/checkout@v4
      - name: Install
        run: |
          python3 -m venv .venv
          .venv/bin/pip install "ansible-core>=2.19" kubernetes jmespath
          .venv/bin/ansible-galaxy collection install "git+${{ vars.GPUFLEET_OPS_REPOSITORY }}"
      - name: Write the keys
        env:
          SSH_KEY: ${{ secrets.SSH_KEY }}
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
        run: |
          umask 077
          printenv SSH_KEY > "$RUNNER_TEMP/key"
          printenv KUBECONFIG_TEXT > "$RUNNER_TEMP/kubeconfig"
      - name: Sweep
        env:
          ANSIBLE_PRIVATE_KEY_FILE: ${{ runner.temp }}/key
          ANSIBLE_SSH_COMMON_ARGS: -o UserKnownHostsFile=${{ github.workspace }}/known_hosts  # keep it in the repository
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
        run: >-
          .venv/bin/ansible-playbook --inventory inventory --forks 50 gpufleet.ops.sweep
          --extra-vars "gpufleet_output_dir=$PWD/artifacts"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: fleet-sweep
          path: artifacts
