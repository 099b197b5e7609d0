#include "support/onnx.h"

#include "base/half.h"

enum { MAX_TENSORS = 1024, MAX_INPUTS = 16 };

static uint64_t take_varint(proto *rest)
{
    uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
        CHECK_GT(rest->size, 0);
        CHECK_LT(shift, 64);
        const uint8_t byte = *rest->data++;
        rest->size--;
        number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return number;
    }
}

proto proto_field(proto message, int field, int index)
{
    while (message.size > 0) {
        const uint64_t tag = take_varint(&message), wire = tag & 7;
        if (wire != 0 && wire != 2 && wire != 5) FAIL("unknown wire type %d", (int)wire);
        const uint64_t number = wire == 5 ? 4 : take_varint(&message);
        const proto found = {message.data, wire == 0 ? 0 : number, (int64_t)number};
        CHECK_LE(found.size, message.size);
        if ((int)(tag >> 3) == field && index-- == 0) return found;
        message.data += found.size;
        message.size -= found.size;
    }
    return (proto){0};
}

const char *proto_text(proto message, int field, int index)
{
    const proto text = proto_field(message, field, index);
    return text.data ? test_format("%.*s", (int)text.size, (const char *)text.data) : NULL;
}

const char *onnx_describe_port(proto model, bool is_output)
{
    const proto graph = proto_field(model, 7, 0), port = proto_field(graph, 11 + is_output, 0);
    const proto type = proto_field(proto_field(port, 2, 0), 1, 0), shape = proto_field(type, 2, 0);
    CHECK(!proto_field(graph, 11 + is_output, 1).data);
    const char *text =
        test_format("%s %d", proto_text(port, 1, 0), (int)proto_field(type, 1, 0).number);
    for (int axis = 0; proto_field(shape, 1, axis).data; axis++) {
        const proto side = proto_field(shape, 1, axis);
        const char *symbol = proto_text(side, 2, 0);
        text =
            test_format("%s%c%s", text, axis == 0 ? ' ' : ',',
                        symbol ? symbol : test_format("%d", (int)proto_field(side, 1, 0).number));
    }
    return text;
}

const char *onnx_metadata(proto model, const char *key)
{
    for (int i = 0; proto_field(model, 14, i).data; i++)
        if (strcmp(proto_text(proto_field(model, 14, i), 1, 0), key) == 0)
            return proto_text(proto_field(model, 14, i), 2, 0);
    FAIL("there is no %s", key);
}

int onnx_opset(proto model)
{
    return (int)proto_field(proto_field(model, 8, 0), 2, 0).number;
}

onnx_tensor onnx_new_tensor(int rank, const int *sides)
{
    onnx_tensor tensor = {.rank = rank, .count = 1};
    CHECK_LE(rank, YD__COUNT(tensor.sides));
    for (int axis = 0; axis < rank; axis++)
        tensor.count *= (size_t)(tensor.sides[axis] = sides[axis]);
    tensor.values = test_alloc(tensor.count + 1, sizeof *tensor.values);
    return tensor;
}

static onnx_tensor read_constant(proto message)
{
    int rank = 0, sides[4] = {0};
    for (; rank < 4 && proto_field(message, 1, rank).data; rank++)
        sides[rank] = (int)proto_field(message, 1, rank).number;
    onnx_tensor tensor = onnx_new_tensor(rank, sides);
    tensor.name = proto_text(message, 8, 0);
    const int64_t type = proto_field(message, 2, 0).number;
    const size_t size = type == 1 ? 4 : type == 7 ? 8 : 2;
    const proto bytes = proto_field(message, 9, 0);
    if (type != 1 && type != 7 && type != 10) FAIL("unknown tensor type %d", (int)type);
    CHECK_EQ(bytes.size, tensor.count * size);
    for (size_t i = 0; i < tensor.count; i++) {
        float real = 0;
        int64_t integer = 0;
        if (type == 10)
            yd__halves_to_floats(&real, bytes.data + i * size, 1);
        else
            memcpy(type == 1 ? (void *)&real : (void *)&integer, bytes.data + i * size, size);
        tensor.values[i] = type == 7 ? (double)integer : real;
    }
    return tensor;
}

/* Its value is in `field`, and its kind must say so. */
static proto attribute(proto node, const char *name, int kind, int field, int index)
{
    for (int i = 0; proto_field(node, 5, i).data; i++) {
        const proto found = proto_field(node, 5, i);
        if (strcmp(proto_text(found, 1, 0), name) != 0) continue;
        CHECK_EQ(proto_field(found, 20, 0).number, kind);
        CHECK(proto_field(found, field, index).data);
        return proto_field(found, field, index);
    }
    return (proto){0};
}

static int int_of(proto node, const char *name, int otherwise)
{
    const proto value = attribute(node, name, 2, 3, 0);
    return value.data ? (int)value.number : otherwise;
}

static int nth_of(proto node, const char *name, int index, int otherwise)
{
    const proto value = attribute(node, name, 7, 8, index);
    return value.data ? (int)value.number : otherwise;
}

static double real_of(proto node, const char *name, float otherwise)
{
    const proto value = attribute(node, name, 1, 2, 0);
    if (value.data) memcpy(&otherwise, value.data, sizeof otherwise);
    return otherwise;
}

static void check_word(proto node, const char *name, const char *word)
{
    const proto value = attribute(node, name, 3, 4, 0);
    CHECK_EQ(value.size, strlen(word));
    CHECK_BYTES(value.data, word, value.size);
}

/* Places have four numbers, of which a tensor of a lower rank takes the last. */
static void place_of(const onnx_tensor *tensor, size_t index, int place[4])
{
    memset(place, 0, 4 * sizeof *place);
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->sides[axis] <= 0)
            FAIL("axis %d has %d elements", axis, (int)tensor->sides[axis]);
        place[axis + 4 - tensor->rank] = (int)(index % tensor->sides[axis]);
        index /= tensor->sides[axis];
    }
}

/* A side of 1 is broadcast. */
static double *at(const onnx_tensor *tensor, const int place[4])
{
    size_t index = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int side = tensor->sides[axis], wanted = place[axis + 4 - tensor->rank];
        if (side != 1) CHECK_LT(wanted, side);
        index = index * side + (side == 1 ? 0 : wanted);
    }
    return &tensor->values[index];
}

/* A convolution, or with no weights a max-pool. */
static onnx_tensor slide(proto node, const onnx_tensor *x, const onnx_tensor *w,
                         const onnx_tensor *b)
{
    int kernel[2], step[2], gap[2], pad[2], place[4];
    int sides[4] = {x->sides[0], w ? w->sides[0] : x->sides[1]};
    for (int i = 0; i < 2; i++) {
        kernel[i] = nth_of(node, "kernel_shape", i, 0), step[i] = nth_of(node, "strides", i, 1);
        gap[i] = nth_of(node, "dilations", i, 1), pad[i] = nth_of(node, "pads", i, 0);
        const int padded = x->sides[2 + i] + pad[i] + nth_of(node, "pads", 2 + i, 0);
        sides[2 + i] = (padded - gap[i] * (kernel[i] - 1) - 1) / step[i] + 1;
    }
    const int groups = w ? int_of(node, "group", 1) : sides[1], depth = x->sides[1] / groups;
    if (w) {
        CHECK_EQ(w->sides[1], depth);
        CHECK_EQ(w->sides[2], kernel[0]);
        CHECK_EQ(w->sides[3], kernel[1]);
    }
    const onnx_tensor y = onnx_new_tensor(4, sides);
    for (size_t i = 0; i < y.count; i++) {
        place_of(&y, i, place);
        double result = !w ? -INFINITY : b ? b->values[place[1]] : 0;
        for (int tap = 0; tap < depth * kernel[0] * kernel[1]; tap++) {
            const int of[] = {place[1], tap / kernel[1] / kernel[0], tap / kernel[1] % kernel[0],
                              tap % kernel[1]};
            const int from[] = {place[0], place[1] / (sides[1] / groups) * depth + of[1],
                                place[2] * step[0] - pad[0] + of[2] * gap[0],
                                place[3] * step[1] - pad[1] + of[3] * gap[1]};
            if (from[2] < 0 || from[2] >= x->sides[2] || from[3] < 0 || from[3] >= x->sides[3])
                continue;
            result = w ? result + *at(w, of) * *at(x, from) : fmax(result, *at(x, from));
        }
        y.values[i] = result;
    }
    return y;
}

static onnx_tensor combine(bool adds, const onnx_tensor *a, const onnx_tensor *b)
{
    const onnx_tensor *longer = a->rank > b->rank ? a : b, *shorter = longer == a ? b : a;
    int sides[4], place[4];
    memcpy(sides, longer->sides, sizeof sides);
    for (int i = 0, axis = longer->rank - shorter->rank; i < shorter->rank; i++, axis++)
        sides[axis] = YD__MAX(sides[axis], shorter->sides[i]);
    const onnx_tensor y = onnx_new_tensor(longer->rank, sides);
    for (size_t i = 0; i < y.count; i++) {
        place_of(&y, i, place);
        y.values[i] = adds ? *at(a, place) + *at(b, place) : *at(a, place) * *at(b, place);
    }
    return y;
}

static onnx_tensor concat(int axis, const onnx_tensor *const *parts)
{
    int sides[4], place[4];
    memcpy(sides, parts[0]->sides, sizeof sides);
    for (int i = 1; parts[i]; i++) sides[axis] += parts[i]->sides[axis];
    const onnx_tensor y = onnx_new_tensor(parts[0]->rank, sides);
    for (int first = 0; *parts; first += (*parts++)->sides[axis]) {
        for (size_t i = 0; i < (*parts)->count; i++) {
            place_of(*parts, i, place);
            place[axis + 4 - y.rank] += first;
            *at(&y, place) = (*parts)->values[i];
        }
    }
    return y;
}

static onnx_tensor reshape(onnx_tensor x, const onnx_tensor *shape)
{
    size_t known = 1;
    x.rank = (int)shape->count;
    for (int axis = 0; axis < x.rank; axis++) {
        if (shape->values[axis] != 0) x.sides[axis] = (int)shape->values[axis];
        if (x.sides[axis] > 0) known *= x.sides[axis];
    }
    for (int axis = 0; axis < x.rank; axis++)
        if (x.sides[axis] < 0) known *= (size_t)(x.sides[axis] = (int)(x.count / known));
    CHECK_INT(known, x.count);
    return x;
}

/* Transpose, Resize and Slice, which pick elements of a tensor of rank 4. */
static onnx_tensor pick(proto node, char op, const onnx_tensor *const *in)
{
    int order[4], factor[4] = {1, 1, 1, 1}, start[4] = {0}, sides[4], place[4], from[4];
    CHECK_EQ(in[0]->rank, 4);
    if (op != 'T') CHECK(in[2]);
    if (op == 'S') {
        CHECK(in[1]);
        CHECK(in[3]);
    }
    for (int axis = 0; axis < 4; axis++) {
        order[axis] = nth_of(node, "perm", axis, op == 'T' ? 3 - axis : axis);
        if (op == 'R') factor[axis] = (int)in[2]->values[axis];
        sides[axis] = in[0]->sides[order[axis]] * factor[axis];
    }
    if (op == 'S') {
        const int axis = (int)in[3]->values[0];
        start[axis] = (int)in[1]->values[0];
        sides[axis] = (int)in[2]->values[0] - start[axis];
    }
    const onnx_tensor y = onnx_new_tensor(4, sides);
    for (size_t i = 0; i < y.count; i++) {
        place_of(&y, i, place);
        for (int axis = 0; axis < 4; axis++)
            from[order[axis]] = place[axis] / factor[axis] + start[axis];
        y.values[i] = *at(in[0], from);
    }
    return y;
}

#define IS(name) (strcmp(op, name) == 0)

static onnx_tensor map(proto node, const char *op, const onnx_tensor *x)
{
    const onnx_tensor y = onnx_new_tensor(x->rank, x->sides);
    const double alpha = real_of(node, "alpha", 0), beta = real_of(node, "beta", 0);
    if (!IS("Sigmoid") && !IS("HardSigmoid") && !IS("Relu") && !IS("LeakyRelu") && !IS("Cast"))
        FAIL("unknown op %s", op);
    for (size_t i = 0; i < y.count; i++) {
        const double u = x->values[i];
        y.values[i] = IS("Sigmoid")         ? 1 / (1 + exp(-u))
                      : IS("HardSigmoid")   ? fmin(fmax(alpha * u + beta, 0), 1)
                      : IS("Cast") || u > 0 ? u
                                            : alpha * u;
    }
    return y;
}

static onnx_tensor run_node(proto node, int opset, const onnx_tensor *const *in)
{
    const char *op = proto_text(node, 4, 0);
    CHECK(in[0]);
    if (IS("Conv") || IS("MaxPool")) return slide(node, in[0], in[1], in[2]);
    if (IS("Concat")) return concat(int_of(node, "axis", 0), in);
    if (IS("Resize")) {
        if (!in[1]) CHECK_GE(opset, 13);
        check_word(node, "mode", "nearest");
        check_word(node, "coordinate_transformation_mode", "asymmetric");
        check_word(node, "nearest_mode", "floor");
    }
    if (IS("Resize") || IS("Transpose") || IS("Slice")) return pick(node, op[0], in);
    if (IS("Shape")) {
        const onnx_tensor y = onnx_new_tensor(1, &in[0]->rank);
        for (int i = 0; i < in[0]->rank; i++) y.values[i] = in[0]->sides[i];
        return y;
    }
    if (!in[1]) return map(node, op, in[0]);
    if (IS("Add") || IS("Mul")) return combine(IS("Add"), in[0], in[1]);
    if (IS("Reshape")) return reshape(*in[0], in[1]);
    CHECK_EQ(in[1]->rank, 0);
    const int second = (int)in[1]->values[0];
    const onnx_tensor y = onnx_new_tensor(IS("Range"), &second);
    if (!IS("Gather")) {
        CHECK(IS("Range"));
        CHECK(in[2]);
        CHECK_EQ(in[0]->values[0], 0);
        CHECK_EQ(in[2]->values[0], 1);
    }
    for (size_t i = 0; i < y.count; i++)
        y.values[i] = IS("Range") ? (double)i : in[0]->values[second];
    return y;
}

static const onnx_tensor *find(const onnx_tensor *tensors, int count, const char *name)
{
    for (int i = 0; i < count; i++) {
        CHECK(name);
        CHECK(tensors[i].name);
        if (strcmp(tensors[i].name, name) == 0) return &tensors[i];
    }
    return NULL;
}

onnx_tensor onnx_run(proto model, onnx_tensor input)
{
    const proto graph = proto_field(model, 7, 0);
    onnx_tensor *tensors = test_alloc(MAX_TENSORS, sizeof *tensors);
    int count = 0;
    input.name = proto_text(proto_field(graph, 11, 0), 1, 0);
    tensors[count++] = input;
    for (int i = 0; proto_field(graph, 5, i).data; i++) {
        CHECK_LT(count, MAX_TENSORS);
        tensors[count++] = read_constant(proto_field(graph, 5, i));
    }
    for (int i = 0; proto_field(graph, 1, i).data; i++) {
        const proto node = proto_field(graph, 1, i);
        const onnx_tensor *inputs[MAX_INPUTS + 1] = {0};
        for (int j = 0; j < MAX_INPUTS && proto_field(node, 1, j).data; j++) {
            inputs[j] = find(tensors, count, proto_text(node, 1, j));
            if (!inputs[j]) CHECK_EQ(proto_field(node, 1, j).size, 0);
        }
        CHECK_LT(count, MAX_TENSORS);
        CHECK(!find(tensors, count, proto_text(node, 2, 0)));
        tensors[count] = run_node(node, onnx_opset(model), inputs);
        tensors[count++].name = proto_text(node, 2, 0);
    }
    const onnx_tensor *output = find(tensors, count, proto_text(proto_field(graph, 12, 0), 1, 0));
    CHECK(output);
    return *output;
}
