#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fleetwatch::testing::fuzzing::quantity(input));
