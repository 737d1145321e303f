add_library(perfmond_ring STATIC
  batch.c
  cpus.c
  dither.c
  drain.c
  inbox.c
  ledger.c
  ring.c
  sideband.c)
target_link_libraries(perfmond_ring PUBLIC perfmond_threads perfmond_bpf)
