add_library(perfmond_ring STATIC
  aux_cutter.c
  aux_ring.c
  batch.c
  dither.c
  drain.c
  inbox.c
  ledger.c
  outputs.c
  plain.c
  plain_record.c
  plain_tasks.c
  registers_arm64.c
  registers_x86_64.c
  ring.c
  sideband.c
  spe_clock.c
  spe_owners.c
  spe_rings.c
  spe_sampler.c
  trigger.c
  triggers.c
)
target_link_libraries(perfmond_ring PUBLIC perfmond_pmu perfmond_bpf perfmon_spe)
