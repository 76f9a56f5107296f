# yaml-language-server: $schema=../schemas/tests.json
# Once a rule allows an upstream, the rules for the backends leave its tools alone, whatever they are called.
tests:
  - name: an upstream's tool is not held, capped or slowed like its namesake
    upstream: newcomer
    suppose: {allowed: true}
    each:
      call: [
        deploy_site,
        propose_changes, write_plot_memo, share_document, delete_document,
        write_file, git_restore,
        send_message, delete_memo,
        delete_rows, execute_db,
        set_redis, delete_redis,
        request_service,
        update_settings,
      ]
    arguments: {remove_new: true, method: DELETE, remove: [TITLE]}
    expect: allow
    obligations:
      limit: [{calls: 5000, per: 1h, by: account, each: feature}]
      idempotency: false
      max_rows: false
