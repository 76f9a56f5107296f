# yaml-language-server: $schema=../schemas/tests.json
# An undeclared tool's facts are unknown, so a rule of yours about paths or sizes would refuse it.
tests:
  - name: a write is declared, even with no path, size or SQL in it
    each:
      call: [
        build_site, deploy_site, start_preview, stop_preview,
        create_document, propose_changes, restore_version, delete_document, share_document,
        write_plot_memo, write_memo_node, undo_memo_write,
        send_message, create_memo, delete_memo,
        create_site_backup,
        increment_redis, set_redis_fields, push_redis_list, add_redis_members, set_redis_scores,
        remove_redis_members, expire_redis, delete_redis, clear_redis,
        update_settings,
        begin_work, finish_work,
      ]
    listed: true
    tool: {declared: true, access: write}
