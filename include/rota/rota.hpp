/* Owning types and spans over the C API, for C++17. The C headers say which threads may call what.
 * A failure throws rota::Error, except in the functions that return a rota_status. */
#ifndef ROTA_ROTA_HPP
#define ROTA_ROTA_HPP

#include "rota.h"

#include <complex>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

namespace rota {

class Error : public std::runtime_error {
  public:
    Error(rota_status status, const std::string &message)
        : std::runtime_error(message), status_(status) {}

    rota_status status() const noexcept {
        return status_;
    }

  private:
    rota_status status_;
};

/* Calls a function whose last parameter is a rota_error, with the arguments before that:
 * rota::check(policy_load, &policy, "policy.rota", nullptr). */
template <class Function, class... Arguments>
void check(Function function, Arguments &&...arguments) {
    rota_error error;
    if (rota_status status = function(std::forward<Arguments>(arguments)..., &error))
        throw Error(status, error.message);
}

/* Elements that lie together, and that something else owns. It converts to C++20's std::span. */
template <class T> class Span {
  public:
    constexpr Span() noexcept = default;

    template <class U, class = std::enable_if_t<std::is_convertible_v<U (*)[], T (*)[]>>>
    constexpr Span(U *data, size_t size) noexcept : data_(data), size_(size) {}

    /* From an array, a std::vector, another span and the like. */
    template <class Range,
              class U = std::remove_pointer_t<decltype(std::data(std::declval<Range &>()))>,
              class = std::enable_if_t<std::is_convertible_v<U (*)[], T (*)[]>>>
    constexpr Span(Range &&range) noexcept : data_(std::data(range)), size_(std::size(range)) {}

    constexpr T *data() const noexcept {
        return data_;
    }
    constexpr size_t size() const noexcept {
        return size_;
    }
    constexpr bool empty() const noexcept {
        return size_ == 0;
    }
    constexpr T *begin() const noexcept {
        return data_;
    }
    constexpr T *end() const noexcept {
        return data_ + size_;
    }
    constexpr T &operator[](size_t index) const noexcept {
        return data_[index];
    }

  private:
    T *data_ = nullptr;
    size_t size_ = 0;
};

/* The element type that a C++ type holds. Specialize it for others, such as a library's f16. */
template <class T> struct Dtype;
template <rota_dtype dtype> using DtypeConstant = std::integral_constant<rota_dtype, dtype>;
template <class T> struct Dtype<const T> : Dtype<T> {};
template <> struct Dtype<bool> : DtypeConstant<ROTA_BOOL> {};
template <> struct Dtype<int8_t> : DtypeConstant<ROTA_I8> {};
template <> struct Dtype<int16_t> : DtypeConstant<ROTA_I16> {};
template <> struct Dtype<int32_t> : DtypeConstant<ROTA_I32> {};
template <> struct Dtype<int64_t> : DtypeConstant<ROTA_I64> {};
template <> struct Dtype<uint8_t> : DtypeConstant<ROTA_U8> {};
template <> struct Dtype<uint16_t> : DtypeConstant<ROTA_U16> {};
template <> struct Dtype<uint32_t> : DtypeConstant<ROTA_U32> {};
template <> struct Dtype<uint64_t> : DtypeConstant<ROTA_U64> {};
template <> struct Dtype<float> : DtypeConstant<ROTA_F32> {};
template <> struct Dtype<double> : DtypeConstant<ROTA_F64> {};
template <> struct Dtype<std::complex<float>> : DtypeConstant<ROTA_C64> {};
template <> struct Dtype<std::complex<double>> : DtypeConstant<ROTA_C128> {};

/* A tensor's elements, which must be of type T. */
template <class T> Span<T> elements(const rota_tensor &tensor) {
    if (tensor.type.dtype != Dtype<T>::value)
        throw Error(ROTA_INVALID, std::string("expected elements of ") +
                                      rota_dtype_name(Dtype<T>::value) + ", got " +
                                      rota_type_text(tensor.type).text);
    return {static_cast<T *>(tensor.data), rota_type_count(tensor.type)};
}

/* A range as a tensor of a type, such as a port's, which it must fill. It owns neither. */
template <class Range> rota_tensor tensor(Range &range, rota_type type) {
    using T = std::remove_cv_t<std::remove_pointer_t<decltype(std::data(range))>>;
    rota_tensor made = {type, const_cast<T *>(std::data(range))};
    if (elements<T>(made).size() != std::size(range))
        throw Error(ROTA_INVALID, std::string("expected ") + rota_type_text(type).text + ", got " +
                                      std::to_string(std::size(range)) + " elements");
    return made;
}

/* Zeros, which mean the defaults, with `size` set. */
inline rota_call_options call_options() noexcept {
    rota_call_options options{};
    options.size = sizeof options;
    return options;
}

/* Owns a C object, and moves as a std::unique_ptr does. */
template <class T, void (*destroy)(T *)> class Handle {
  public:
    Handle() noexcept = default;

    /* Takes it over. */
    explicit Handle(T *object) noexcept : object_(object) {}

    T *get() const noexcept {
        return object_.get();
    }
    explicit operator bool() const noexcept {
        return get() != nullptr;
    }

  protected:
    template <class Function, class... Arguments>
    static T *make(Function function, Arguments... arguments) {
        T *object = nullptr;
        check(function, arguments..., &object);
        return object;
    }

  private:
    struct Destroyer {
        void operator()(T *object) const noexcept {
            destroy(object);
        }
    };
    std::unique_ptr<T, Destroyer> object_;
};

class Pool : public Handle<rota_pool, rota_pool_destroy> {
  public:
    Pool() noexcept = default; /* none: work stays on the calling thread */

    /* Zero means one for each CPU. */
    explicit Pool(unsigned threads) : Handle(make(rota_pool_create, threads)) {}
};

/* One reference. A copy is another. */
class Program : public Handle<rota_program, rota_program_release> {
  public:
    using Handle::Handle;
    Program() noexcept = default;
    explicit Program(const std::string &path) : Handle(make(rota_program_load, path.c_str())) {}
    Program(const void *bytes, size_t size) : Handle(make(rota_program_load_memory, bytes, size)) {}

    Program(const Program &other) noexcept : Handle(other.get()) {
        rota_program_retain(get());
    }
    Program(Program &&) noexcept = default;
    Program &operator=(Program other) noexcept {
        Handle::operator=(std::move(other));
        return *this;
    }

    /* With no name, the default one. It lives as long as the program. */
    const rota_entry *entry(const char *name = nullptr) const {
        if (!get())
            throw Error(ROTA_INVALID, "the program is null");
        const rota_entry *found =
            name ? rota_program_find_entry(get(), name) : rota_program_main(get());
        if (!found)
            throw Error(ROTA_INVALID,
                        std::string("no entry is named \"") + (name ? name : "main") + '"');
        return found;
    }

    Program with_params(Span<const rota_named_tensor> params) const {
        return Program(make(rota_program_with_params, get(), params.data(), params.size()));
    }
};

class Session : public Handle<rota_session, rota_session_destroy> {
  public:
    using Handle::Handle;
    Session() noexcept = default;
    explicit Session(const Program &program) : Handle(make(rota_session_create, program.get())) {}

    void lock_memory() {
        check(rota_session_lock_memory, get());
    }
};

/* It keeps its program alive. Its pool must outlive it. */
class Instance : public Handle<rota_instance, rota_instance_destroy> {
  public:
    using Handle::Handle;
    Instance() noexcept = default;
    explicit Instance(const Program &program, rota_pool *pool = nullptr)
        : Handle(make(rota_instance_create, program.get(), pool)) {}

    /* The instance's own tensors, which `call` uses unless it is given others. */
    Span<const rota_tensor> inputs(const rota_entry *entry) const {
        const rota_tensor *own = own_tensors(entry);
        return {own, rota_entry_input_count(entry)};
    }
    Span<const rota_tensor> outputs(const rota_entry *entry) const {
        own_tensors(entry);
        return {rota_instance_outputs(get(), entry), rota_entry_output_count(entry)};
    }

    /* The elements of one of those, by name. They stay where they are, so find them once. */
    template <class T> Span<T> input(const rota_entry *entry, const char *name) {
        return named<T>(rota_entry_find_input, inputs(entry), entry, name);
    }
    template <class T> Span<const T> output(const rota_entry *entry, const char *name) const {
        return named<const T>(rota_entry_find_output, outputs(entry), entry, name);
    }

    void call(const rota_entry *entry, const rota_call_options *options = nullptr) {
        call(entry, inputs(entry), outputs(entry), options);
    }
    void call(const rota_entry *entry, Span<const rota_tensor> from, Span<const rota_tensor> to,
              const rota_call_options *options = nullptr) {
        check(rota_call, get(), entry, from.data(), from.size(), to.data(), to.size(), options);
    }

    /* For a loop that may not allocate, as throwing does. */
    [[nodiscard]] rota_status try_call(const rota_entry *entry, Span<const rota_tensor> from,
                                       Span<const rota_tensor> to, const rota_call_options *options,
                                       rota_error *error) noexcept {
        return rota_call(get(), entry, from.data(), from.size(), to.data(), to.size(), options,
                         error);
    }

    void reset() {
        check(rota_instance_reset, present());
    }
    void lock_memory() {
        check(rota_instance_lock_memory, get());
    }

  private:
    rota_instance *present() const {
        return get() ? get() : throw Error(ROTA_INVALID, "the instance is null");
    }

    const rota_tensor *own_tensors(const rota_entry *entry) const {
        const rota_tensor *own = rota_instance_inputs(present(), entry);
        return own ? own : throw Error(ROTA_INVALID, "the entry is null, or another program's");
    }

    template <class T, class Finder>
    static Span<T> named(Finder find, Span<const rota_tensor> tensors, const rota_entry *entry,
                         const char *name) {
        size_t index = 0;
        check(find, entry, name, &index);
        try {
            return elements<T>(tensors[index]);
        } catch (const Error &error) {
            throw Error(error.status(), '"' + std::string(name) + "\": " + error.what());
        }
    }
};

/* The NAME_instance of a header from `rota header`, which closes itself. Close it before it is
 * loaded a second time. */
template <class Typed> struct Owned : Typed {
    Owned() noexcept : Typed{} {}
    Owned(Owned &&other) noexcept : Typed(std::exchange(static_cast<Typed &>(other), Typed{})) {}
    Owned &operator=(Owned other) noexcept {
        std::swap(static_cast<Typed &>(*this), static_cast<Typed &>(other));
        return *this;
    }
    ~Owned() {
        rota_instance_destroy(this->instance);
    }
};

} // namespace rota

#endif
