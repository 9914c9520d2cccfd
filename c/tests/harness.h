// Each test gets a new pool, and must leave it empty. The first failed check ends the program.
#ifndef TENSORHOP_C_TESTS_HARNESS_H
#define TENSORHOP_C_TESTS_HARNESS_H

#include <stdio.h>
#include <string.h>
#include <sys/types.h>
#include <tensorhop/tensorhop.h>

#define LONG_NS INT64_C(20000000000)  // for what should come at once
#define SHORT_NS INT64_C(1000000)     // for what should never come

extern tensorhop_pool* pool;
extern tensorhop_error error;

void check(bool holds, const char* what, const char* file, int line);
bool failed_with(tensorhop_code code, tensorhop_code expected, const char* text);
void run(void (*test)(void), const char* name);

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == TENSORHOP_OK)
/// The call gives that code, both ways, with `text` in its error.
#define FAILS(call, code, text) CHECK(failed_with(call, code, text))
#define RUN(test) run(test, #test)

/// Starts a process that runs `body` with its own attachment as `pool`. It dies with this one.
pid_t start_child(void (*body)(void));
void kill_child(pid_t child);

/// A tensor "x" of one int32, and a bundle of one such tensor.
tensorhop_tensor* number(int32_t value);
tensorhop_bundle* numbers(int32_t value);
int32_t value_of(const tensorhop_tensor* tensor);
/// These two also free the message.
int32_t take_number(tensorhop_tensor* tensor);
int32_t take_numbers(tensorhop_bundle* bundle);
bool is_writable(const tensorhop_tensor* tensor);
const void* address_of(const tensorhop_tensor* tensor);
bool text_is(tensorhop_text text, const char* bytes, size_t size);

#endif
