//! Compiles the one frame that has to be C++.

fn main() {
    const SOURCE: &str = "src/libtorch/catch.cpp";
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new().cpp(true).cpp_link_stdlib(None).file(SOURCE).compile("dyn_prof_catch");
}
