# Add it to Prometheus's `rule_files`. It expects a scrape job whose name has "fairgpu" in it, one
# for each site.
groups:
  - name: fairgpu
    rules:
      - alert: FairgpuDown
        expr: up{job=~".*fairgpu.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Jobs run on. See the server's log, and check the scrape's token.

      - alert: FairgpuNotScheduling
        # A server that cannot reach its database cannot check a token either, and so shows as down.
        expr: count by (job) (up{job=~".*fairgpu.*"}) unless on (job) fairgpu_leader * fairgpu_healthy == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No server of {{ $labels.job }} is scheduling.
          description: Jobs run on, but none starts or stops. Run `fairgpu doctor`, and see the log.

      - alert: FairgpuPoolUnreachable
        expr: fairgpu_pool_reachable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} cannot be reached, and is paused.
          description: Run `fairgpu status` for the cause.

      - alert: FairgpuDiskFilling
        expr: >-
          fairgpu_data_free_bytes < 2 * 2^30
          or fairgpu_data_free_bytes < 50 * 2^30 and predict_linear(fairgpu_data_free_bytes[2h], 6 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The data folder of {{ $labels.instance }} has {{ $value | humanize1024 }}B free.
          description: Delete old checkpoints, or set `keep_logs`. On a full disk no job can start.

      - alert: FairgpuChoreFailing
        expr: fairgpu_chore_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The server fails at {{ $labels.chore }}.
          description: Its log has the cause.

      - alert: FairgpuScanIncomplete
        expr: fairgpu_scan_failed_sources > 0
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: The check {{ $labels.check }} cannot read all its sources.
          description: Zombies there go unseen, and their cases wait. Run `fairgpu doctor`.

      - alert: FairgpuNoticesUndelivered
        expr: fairgpu_undelivered_notices > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Notices that nobody has had: {{ $value }}."
          description: No zombie is stopped until its owner is told. Run `fairgpu notices pending`.

      - alert: FairgpuForeignUse
        expr: sum by (job, pool, node) (fairgpu_foreign_gpus) > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: GPUs of {{ $labels.node }} are held outside fairgpu.
          description: Run `fairgpu nodes` to see by whom.
