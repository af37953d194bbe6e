fn main() {
    // A server that is built from source has its own libpq in or above its pkglibdir, and the system's may be older.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-rpath,$ORIGIN:$ORIGIN/..");
    println!("cargo::rerun-if-changed=build.rs");
}
