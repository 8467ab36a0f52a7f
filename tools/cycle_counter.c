/* A plugin for qemu-user 7 or 8 that models the cycles of the aarch64 or x86-64 code that it runs.
 *
 * A basic block takes as long as its busiest resource on a core like the Cortex-A76: 4 instructions,
 * 2 vector operations and 2 memory accesses per cycle. Caches and dependencies are not modeled.
 * A system call on the file descriptor MARKER prints the cycles since the previous one. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MARKER 1000000007
#define DIVIDE_CYCLES 7
/* Code with many calls is dispatch overhead, which stalls on branches and the instruction cache. */
#define CALL_CYCLES 10

/* Debian does not install qemu-plugin.h. */
size_t qemu_plugin_tb_n_insns(void *block);
void *qemu_plugin_tb_get_insn(void *block, size_t index);
char *qemu_plugin_insn_disas(void *instruction);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void *callback);
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void *callback, int flags, void *data);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void *callback);

int qemu_plugin_version = 1;
static uint64_t quarter_cycles;

static int has_prefix(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static size_t max(size_t a, size_t b) { return a > b ? a : b; }

static size_t count_arm_accesses(const char *text) {
    size_t count = 1 + (has_prefix(text, "ldp q") || has_prefix(text, "stp q"));
    const char *list_end = strchr(text, '}');
    for (; list_end && text < list_end; text++) count += *text == ',';
    return count;
}

static void add_block(unsigned cpu, void *quarters) { quarter_cycles += (uintptr_t)quarters; }

static void translate_block(uint64_t id, void *block) {
    size_t count = qemu_plugin_tb_n_insns(block), vectors = 0, accesses = 0, stalls = 0;
    for (size_t index = 0; index < count; index++) {
        char *text = qemu_plugin_insn_disas(qemu_plugin_tb_get_insn(block, index));
        if (has_prefix(text, "ld") || has_prefix(text, "st")) {
            accesses += count_arm_accesses(text);
        } else {
            int is_x86_access = strchr(text, '(') && !has_prefix(text, "lea") && !has_prefix(text, "nop");
            int is_x86_load = is_x86_access && (strstr(text, "mov") || strstr(text, "broadcast"));
            accesses += is_x86_access;
            /* The disassembler prints the dot-product instructions as bytes. */
            vectors += (strstr(text, "mm") && !is_x86_load) || strstr(text, " v") || *text == 'f' || *text == '.';
        }
        if (strstr(text, "div") || strstr(text, "sqrt")) stalls += DIVIDE_CYCLES;
        if (has_prefix(text, "bl ") || has_prefix(text, "blr") || has_prefix(text, "call")) stalls += CALL_CYCLES;
        free(text);
    }
    size_t quarters = max(max(count, 4), 2 * max(vectors, accesses)) + 4 * stalls;
    qemu_plugin_register_vcpu_tb_exec_cb(block, add_block, 0, (void *)quarters);
}

static void handle_syscall(uint64_t id, unsigned cpu, int64_t number, uint64_t first_argument) {
    if ((uint32_t)first_argument != MARKER) return;
    printf("%lu\n", quarter_cycles / 4);
    fflush(stdout);
    quarter_cycles = 0;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translate_block);
    qemu_plugin_register_vcpu_syscall_cb(id, handle_syscall);
    return 0;
}
