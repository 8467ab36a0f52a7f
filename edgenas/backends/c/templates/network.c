{% macro address(key) %}ARENA({{ plan.offsets[key] }}){% endmacro %}
{% for call in calls %}
{% set index, layer = loop.index0, call.layer %}
{% if call.kernel in ("conv", "linear") %}
{% set pairs = arguments.pack_conv_weights(call) %}
static const struct { int16_t weights[{{ call.depth }}]; channel_t constants[2]; } weights_{{ index }}[{{ pairs | length }}] =
    {{ pairs | literal }};
{% endif %}
{% if call.residual or call.kernel == "add" %}
static const add_t add_{{ index }} = {{ arguments.describe_add(call.fused or layer, layer.output if call.fused else layer.inputs[0]) | literal }};
{% endif %}
{% if call.kernel == "conv" %}
static const conv_t layer_{{ index }} = {{ dict(arguments.describe_conv(call), weights="weights_%d" % index) | literal }};
{% elif call.kernel == "pool" %}
static const pool_t layer_{{ index }} = {{ arguments.describe_pool(layer) | literal }};
{% elif call.kernel == "depthwise" %}
{% set packed = arguments.pack_depthwise_weights(call) %}
static const int8_t weights_{{ index }}[] = {{ packed.taps | literal }};
static const channel_t constants_{{ index }}[] = {{ packed.constants | literal }};
{% elif call.kernel == "hswish" %}
static const uint8_t table_{{ index }}[256] = {{ compute_hswish_table(layer.inputs[0], layer.output) | literal }};
{% endif %}
{% endfor %}

static void apply_layers(void)
{
{% for call in calls %}
{% set index, layer = loop.index0, call.layer %}
{% set first, output = address(layer.inputs[0]), address(call.output) %}
{% if call.kernel == "conv" %}
    run_conv(&layer_{{ index }}, {{ first }}, {{ output }}, {{ address(index) }}
        {%- if call.residual %}, &add_{{ index }}, {{ address(call.residual) }}{% elif "add" in kernels %}, 0, 0{% endif %});
{% elif call.kernel == "linear" %}
    run_linear(weights_{{ index }}, {{ first }}, {{ output }}, {{ address(index) }}, {{ call.depth }}, {{ layer.output.channels }}, {{ "INT16_OUTPUT" if layer.output.is_int16 else layer.output.zero }});
{% elif call.kernel == "depthwise" %}
    run_depthwise_{{ depthwise_shapes.index(arguments.DepthwiseShape.from_call(call)) }}(weights_{{ index }}, constants_{{ index }}, {{ first }}, {{ output }}, {{ address(index) }}, {{ layer.inputs[0].zero }}, {{ layer.output.zero }});
{% elif call.kernel == "pool" %}
    run_pool(&layer_{{ index }}, {{ first }}, {{ output }});
{% elif call.kernel == "add" %}
    run_add(&add_{{ index }}, {{ first }}, {{ address(layer.inputs[1]) }}, {{ output }}, {{ layer.output.byte_count }});
{% elif call.kernel == "hswish" %}
    run_lookup(table_{{ index }}, {{ first }}, {{ output }}, {{ layer.output.byte_count }});
{% elif call.kernel == "concat" %}
{% for part in layer.inputs %}
    run_copy({{ address(part) }}, {{ output }} + {{ layer.inputs[:loop.index0] | sum("channels") }}, {{ part.pixel_count }}, {{ part.channels }}, {{ layer.output.channels }});
{% endfor %}
{% elif first != output %}
    for (int32_t i = 0; i < {{ layer.output.byte_count }}; i++) {{ output }}[i] = {{ first }}[i];
{% endif %}
{% endfor %}
}
