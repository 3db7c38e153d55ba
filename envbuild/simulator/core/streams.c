/* Streams, events and graph capture. All work is done when its call returns. Streams and events are never freed. */
#include <stdatomic.h>
#include <stdlib.h>

#include "simulator.h"

/* The handles 0, 1 and 2 are the default, the legacy and the per-thread stream. */
#define LAST_CONSTANT 2

static atomic_ullong last_id;
static _Thread_local struct stream default_stream, *last_captured;

struct stream *sim_new_stream(unsigned flags, int priority)
{
    struct stream *stream = malloc(sizeof *stream);
    *stream = (struct stream){++last_id, flags, priority, sim_device(), NULL};
    return stream;
}

struct stream *sim_stream(const void *handle)
{
    default_stream.device = sim_device();
    return (uintptr_t)handle <= LAST_CONSTANT ? &default_stream : (struct stream *)handle;
}

struct graph *sim_capture(const struct stream *stream)
{
    return stream && stream->graph && stream->graph->capturing ? stream->graph : NULL;
}

bool sim_captured(struct stream *stream)
{
    struct graph *graph = sim_capture(stream);
    if (graph)
        graph->nodes++;
    return graph;
}

int sim_begin_capture(struct stream *stream)
{
    if (sim_capture(stream))
        return ILLEGAL_STATE;
    stream->graph = malloc(sizeof *stream->graph);
    *stream->graph = (struct graph){.id = ++last_id, .capturing = true};
    last_captured = stream;
    return OK;
}

int sim_end_capture(struct stream *stream, struct graph **graph)
{
    if (!(*graph = sim_capture(stream)))
        return ILLEGAL_STATE;
    (*graph)->capturing = false;
    return OK;
}

int sim_synchronize(const struct stream *stream) { return sim_capture(stream) ? CAPTURE_UNSUPPORTED : OK; }

struct event *sim_new_event(void) { return calloc(1, sizeof(struct event)); }

int sim_record_event(struct event *event, struct stream *stream)
{
    if (!event)
        return INVALID_HANDLE;
    event->graph = sim_capture(stream);
    return OK;
}

/* A stream that waits for a captured event joins the capture. */
int sim_wait_for_event(struct stream *stream, const struct event *event)
{
    if (!event)
        return INVALID_HANDLE;
    if (event->graph && event->graph->capturing)
        stream->graph = event->graph;
    return OK;
}

int sim_library_work(void)
{
    sim_captured(last_captured);
    return OK;
}

int sim_instantiate_graph(struct graph **executable, const struct graph *graph)
{
    if (!graph)
        return INVALID_VALUE;
    struct graph made = {.id = ++last_id, .nodes = graph->nodes, .device = sim_device()};
    int error = sim_charge_graph(&made);
    if (error)
        return error;
    *executable = malloc(sizeof made);
    **executable = made;
    return OK;
}

int sim_destroy_executable(struct graph *executable)
{
    if (!executable)
        return INVALID_VALUE;
    sim_release_graph(executable);
    free(executable);
    return OK;
}

/* Its launches were checked as they were captured. */
int sim_launch_graph(const struct graph *executable)
{
    if (!executable)
        return INVALID_VALUE;
    sim_age_contents(executable->nodes);
    return OK;
}
