// Calls a function of libtorch's and catches what it throws, which Rust cannot.
//
// The extension links no C++ runtime: most jobs never need one, and a wheel would bring a different
// one than torch's. So the three functions that `catch` compiles to are passed on to torch's own.
// Rust exports no symbol of this file, so no other library gets them.

namespace {

struct Runtime {
    int (*personality)(int, int, unsigned long long, void *, void *);
    void *(*begin_catch)(void *) noexcept;
    void (*end_catch)() noexcept;
    // A `type_info`: its virtual table, and then its name.
    const char *const *(*current_exception_type)() noexcept;
};

thread_local const Runtime *runtime;

}  // namespace

extern "C" {

int __gxx_personality_v0(int version, int actions, unsigned long long kind, void *exception,
                         void *context) {
    return runtime->personality(version, actions, kind, exception, context);
}

void *__cxa_begin_catch(void *exception) noexcept { return runtime->begin_catch(exception); }

void __cxa_end_catch() { runtime->end_catch(); }

// Returns null, or the mangled name of the type that was thrown.
const char *dyn_prof_catch(const Runtime *torchs, void (*function)(void *, void *, void *),
                           void *first, void *second, void *third) {
    runtime = torchs;
    try {
        function(first, second, third);
        return nullptr;
    } catch (...) {
        const char *const *type = runtime->current_exception_type();
        return type ? type[1] : "an unknown type";
    }
}
}
