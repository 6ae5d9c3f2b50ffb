// Put a marker after each node of a graph, for the moment in which it is instantiated or used for
// an update, and take them out again. The program never sees them, and its nodes keep their
// handles.
//
// Updates match nodes by the order of their dependencies. So all edges are removed and added again,
// each node's in their order.
#include "cuda_driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

// A marker in a graph: each thread stores one byte. It is cheaper there than a stream's write.
static const char marker_code[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".visible .entry gpudiag_marker(.param .u64 to, .param .u32 value)\n"
    "{\n"
    "  .reg .u64 %address, %index;\n"
    "  .reg .u32 %block, %size, %thread, %byte;\n"
    "  ld.param.u64 %address, [to];\n"
    "  ld.param.u32 %byte, [value];\n"
    "  mov.u32 %block, %ctaid.x;\n"
    "  mov.u32 %size, %ntid.x;\n"
    "  mov.u32 %thread, %tid.x;\n"
    "  mad.lo.u32 %thread, %block, %size, %thread;\n"
    "  cvt.u64.u32 %index, %thread;\n"
    "  add.u64 %address, %address, %index;\n"
    "  st.volatile.global.u8 [%address], %byte;\n"
    "  ret;\n"
    "}\n";

word marker_kernel(struct Context *context)
{
    static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&loading);
    if (context->markers && !context->marker_kernel && !context->has_no_marker_kernel) {
        word module = 0;
        int mode = CAPTURE_RELAXED;
        swap_capture_mode(&mode);
        context->has_no_marker_kernel =
            !CU(cuModuleLoadData, &module, marker_code) ||
            !CU(cuModuleGetFunction, &context->marker_kernel, module, "gpudiag_marker");
        swap_capture_mode(&mode);
    }
    pthread_mutex_unlock(&loading);
    return context->marker_kernel;
}

word *nodes_of(word graph, word *count)
{
    *count = 0;
    word *nodes =
        CU(cuGraphGetNodes, graph, NULL, count) ? calloc(*count + 1, sizeof *nodes) : NULL;
    if (nodes && (!*count || CU(cuGraphGetNodes, graph, nodes, count)))
        return nodes;
    free(nodes);
    return NULL;
}

static bool allocate_edges(struct Edges *edges, word room)
{
    edges->from = calloc(room + 1, sizeof *edges->from);
    edges->to = calloc(room + 1, sizeof *edges->to);
    edges->data = calloc(room + 1, sizeof *edges->data);
    return edges->from && edges->to && edges->data;
}

static void free_edges(struct Edges *edges)
{
    free(edges->from);
    free(edges->to);
    free(edges->data);
}

void free_topology(struct Topology *topology)
{
    free(topology->nodes);
    free(topology->pairs);
    free(topology->marker_nodes);
    free_edges(&topology->edges);
    free_edges(&topology->marked_edges);
}

// Edges have had data since CUDA 12.3.
static bool dependencies(word node, word *from, struct EdgeData *data, word *count)
{
    if (cu.cuGraphNodeGetDependencies_v2)
        return CU(cuGraphNodeGetDependencies_v2, node, from, data, count);
    return CU(cuGraphNodeGetDependencies, node, from, count);
}

typedef __typeof__(cu.cuGraphAddDependencies_v2) EdgeChange;

// The driver gives all edges of one call the data of one of them. So each call has equal data.
static bool change_edges(EdgeChange change, word graph, const struct Edges *edges)
{
    bool is_done = true;
    for (word first = 0, end = 0; first < edges->count; first = end) {
        const struct EdgeData *data = &edges->data[first];
        while (end < edges->count && !memcmp(&edges->data[end], data, sizeof *data))
            end++;
        is_done &= !change(graph, &edges->from[first], &edges->to[first], data, end - first);
    }
    return is_done;
}

static bool add_edges(word graph, const struct Edges *edges)
{
    if (cu.cuGraphAddDependencies_v2)
        return change_edges(cu.cuGraphAddDependencies_v2, graph, edges);
    return !edges->count || CU(cuGraphAddDependencies, graph, edges->from, edges->to, edges->count);
}

static bool remove_edges(word graph, const struct Edges *edges)
{
    if (cu.cuGraphRemoveDependencies_v2)
        return change_edges(cu.cuGraphRemoveDependencies_v2, graph, edges);
    return !edges->count ||
           CU(cuGraphRemoveDependencies, graph, edges->from, edges->to, edges->count);
}

static bool read_edges(struct Topology *topology, word total, struct Map *indexes)
{
    struct Edges *edges = &topology->edges;
    for (word to = 0; to < topology->count; to++) {
        word first = edges->count, count = total - first;
        if (count &&
            !dependencies(topology->nodes[to], edges->from + first, edges->data + first, &count))
            return false;
        for (; edges->count < first + count; edges->count++) {
            edges->to[edges->count] = topology->nodes[to];
            topology->pairs[edges->count][0] =
                (uint32_t)map_get(indexes, edges->from[edges->count]) - 1;
            topology->pairs[edges->count][1] = (uint32_t)to;
        }
    }
    return true;
}

// The caller frees the topology, whether or not this succeeds.
bool read_topology(struct Topology *topology, word graph)
{
    *topology = (struct Topology){.graph = graph};
    topology->nodes = nodes_of(graph, &topology->count);
    struct Map indexes = {0};
    word total = 0;
    bool is_read = topology->nodes != NULL;
    for (word n = 0; is_read && n < topology->count; n++) {
        word count = 0;
        is_read = dependencies(topology->nodes[n], NULL, NULL, &count);
        total += count;
        map_put(&indexes, topology->nodes[n], n + 1);
    }
    topology->pairs = calloc(total + 1, sizeof *topology->pairs);
    is_read = is_read && topology->pairs && allocate_edges(&topology->edges, total) &&
              read_edges(topology, total, &indexes);
    free(indexes.pairs);
    return is_read;
}

// A graph with memory nodes or conditional nodes cannot be changed and changed back. Types that are
// newer than these may not be either.
static bool can_be_changed(word graph) // NOLINT(misc-no-recursion): child graphs
{
    enum { MEMORY_ALLOCATION = 10, BATCH_OPERATION = 12 };
    word count = 0, child = 0, *nodes = nodes_of(graph, &count);
    bool can = nodes != NULL;
    for (word n = 0; can && n < count; n++) {
        int type = 0;
        can = CU(cuGraphNodeGetType, nodes[n], &type) &&
              (type < MEMORY_ALLOCATION || type == BATCH_OPERATION);
        if (can && type == NODE_CHILD)
            can = CU(cuGraphChildGraphNodeGetGraph, nodes[n], &child) && can_be_changed(child);
    }
    free(nodes);
    return can;
}

static bool add_marker(struct Topology *topology, word function, word address, unsigned value,
                       word bytes)
{
    void *values[] = {&address, &value};
    struct KernelNode node = {function, {(unsigned)bytes, 1, 1}, {1, 1, 1}, .values = values};
    word *handle = &topology->marker_nodes[topology->marker_count];
    bool is_added = CU(cuGraphAddKernelNode_v2, handle, topology->graph, NULL, 0, &node);
    topology->marker_count += is_added;
    return is_added;
}

static void append(struct Edges *edges, word from, word to, struct EdgeData data)
{
    edges->from[edges->count] = from;
    edges->to[edges->count] = to;
    edges->data[edges->count++] = data;
}

// An edge that lets a kernel start early becomes a plain one, since no program may count on that
// overlap. An edge that only orders two starts stays, since those kernels may wait for each other.
static void plan_edges(struct Topology *topology)
{
    enum { PORT_LAUNCH_ORDER = 2 };
    const struct EdgeData plain = {0};
    const struct Edges *edges = &topology->edges;
    struct Edges *marked = &topology->marked_edges;
    word edge = 0;
    for (word n = 0; n < topology->count; n++) {
        word node = topology->nodes[n], first = edge;
        for (; edge < edges->count && edges->to[edge] == node; edge++) {
            if (edges->data[edge].from_port == PORT_LAUNCH_ORDER)
                append(marked, edges->from[edge], node, edges->data[edge]);
            else
                append(marked, topology->marker_nodes[topology->pairs[edge][0]], node, plain);
        }
        if (edge == first)
            append(marked, topology->marker_nodes[topology->count], node, plain);
        append(marked, node, topology->marker_nodes[n], plain);
    }
}

// Each marker sets its node's flag, at `flags` on the device, and one before all clears them.
bool add_markers(struct Topology *topology, word function, word flags)
{
    word count = topology->count;
    topology->marker_nodes = calloc(count + 1, sizeof *topology->marker_nodes);
    if (!count || !topology->marker_nodes || !can_be_changed(topology->graph) ||
        !allocate_edges(&topology->marked_edges, topology->edges.count + 2 * count))
        return false;
    bool is_marked = true;
    for (word n = 0; is_marked && n < count; n++)
        is_marked = add_marker(topology, function, flags + n, 1, 1);
    if (is_marked && add_marker(topology, function, flags, 0, count)) {
        plan_edges(topology);
        topology->edges_are_removed = remove_edges(topology->graph, &topology->edges);
        topology->marked_edges_are_added =
            topology->edges_are_removed && add_edges(topology->graph, &topology->marked_edges);
    }
    if (!topology->marked_edges_are_added)
        remove_markers(topology);
    return topology->marked_edges_are_added;
}

void remove_markers(struct Topology *topology)
{
    if (topology->marked_edges_are_added)
        remove_edges(topology->graph, &topology->marked_edges);
    while (topology->marker_count)
        (void)CU(cuGraphDestroyNode, topology->marker_nodes[--topology->marker_count]);
    if (topology->edges_are_removed)
        add_edges(topology->graph, &topology->edges);
    topology->edges_are_removed = topology->marked_edges_are_added = false;
}

bool is_a_marker(const struct Topology *topology, word node)
{
    for (word n = 0; n < topology->marker_count; n++)
        if (topology->marker_nodes[n] == node)
            return true;
    return false;
}
