lockstep_add_suite(weights LABELS threaded
  SHARED nn/skip_init_test.cpp distributed/sharding/late_loading_test.cpp distributed/ema_test.cpp)
