//! `cargo bench --features microbench`. The benchmarks are compiled into the library, whose
//! internals are not public; linking it registers them.

use postern as _;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    divan::main();
}
