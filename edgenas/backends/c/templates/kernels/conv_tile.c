{% set unroll = 16 %}
{% macro multiply_pair(instruction) %}
ldr r12, [r1], #4
{% for first in (0, 2) %}
ldm r0!, {r2, r3}
{% if loop.first %}
sxtb16 lr, r12
{% endif %}
{% for sums, weights in ((4, "lr"), (8, "r12")) %}
{% for i in range(2) %}
{{ instruction }} r{{ sums + first + i }}, r{{ 2 + i }}, {{ weights }}{{ ", r%d" % (sums + first + i) if instruction == "smlad" }}
{% endfor %}
{% endfor %}
{% endfor %}
{% endmacro %}
{% macro requantize_tile(is_signed) %}
{% for sums, doubling in ((4, "lsl #1"), (8, "asr #7")) %}
ldm r1!, {r0, r2, r3}
{% if is_signed and not loop.first %}
ldr lr, [sp, #12]
{% endif %}
lsl r12, lr, r3
.irp sum, r{{ range(sums, sums + 4) | join(", r") }}
add \\sum, r0, \\sum, {{ doubling }}
{% if is_signed %}
add lr, r12, \\sum, asr #31
{% endif %}
smmlar \\sum, \\sum, r2, {{ "lr" if is_signed else "r12" }}
asr \\sum, \\sum, r3
usat \\sum, #8, \\sum, asr #1
.endr
{% endfor %}
{% endmacro %}
{% set assembly %}
.syntax unified
push {r4-r11, lr}
sub sp, #28
add r4, r0, r3, lsl #3
strd r0, r4, [sp]
{# The first pair is peeled. The loop is entered so that its last pass is a whole one. #}
lsrs r3, r3, #1
rsb r3, r3, #1
and r3, r3, #{{ unroll - 1 }}
movs r4, #44
adr r5, 2f
mla r3, r3, r4, r5
orr r3, r3, #1
ldrd r4, r5, [sp, #64]
movs r6, #1
add r5, r6, r5, lsl #1
strd r3, r5, [sp, #8]
strd r2, r4, [sp, #16]
add r4, r2
str r4, [sp, #24]
1: ldr r0, [sp]
{{ multiply_pair("smuad") -}}
ldr pc, [sp, #8]
.p2align 2
2:
.rept {{ unroll }}
{{ multiply_pair("smlad") -}}
.endr
ldr r2, [sp, #4]
cmp r0, r2
bne 2b
{% for i in range(4) %}
sub r{{ 8 + i }}, r{{ 8 + i }}, r{{ 4 + i }}
{% endfor %}
ldr lr, [sp, #12]
cmp lr, #1
bne 4f
{{ requantize_tile(false) -}}
3: ldrd r0, r2, [sp, #16]
{% for i in range(4) %}
orr r{{ 4 + i }}, r{{ 4 + i }}, r{{ 8 + i }}, lsl #8
{% endfor %}
add r3, r0, r2
strh r5, [r3]
strh r6, [r3, r2]
strh r7, [r3, r2, lsl #1]
strh r4, [r0], #2
str r0, [sp, #16]
ldr r2, [sp, #24]
cmp r0, r2
bne 1b
add sp, #28
pop {r4-r11, pc}
4:
{{ requantize_tile(true) -}}
b 3b
{% endset %}

/* Computes what multiply_pixel does, for four pixels and an even number of channels. It takes all 14 registers,
 * which no compiler grants C code: r4-r7 sum the low bytes, and r8-r11 the whole weights. The stack holds the
 * columns and their end, the loop's entry, 2 * zero + 1, the output, its stride, and its first row's end.
 * Each repetition of the loop is 44 bytes.
 */
#define UNUSED __attribute__((unused))
static __attribute__((naked, noinline)) void multiply_tile(const pair_t *columns UNUSED, const void *weights UNUSED,
    uint8_t *output UNUSED, int32_t depth UNUSED, int32_t channels UNUSED, int32_t zero UNUSED)
{
    __asm__(
{% for line in assembly.splitlines() %}
        "{{ line }}\n"
{% endfor %}
    );
}
