/* A stand-in for libnvidia-ml.so.1:  cc -shared -fPIC -o libnvidia-ml.so.1 stand_in.c
 *
 * It plays the script in the file that STAND_IN_NVML names, and reads it anew at each init and each count of the
 * devices. A line is a kind, a name and KEY=VALUE pairs. A value of !N makes that call return NVML error N.
 *
 *   driver - init=!9 calls=!999 hang=1      the library as a whole
 *   gpu GPU-a util=50 minor=1 gpm=1         a card; handle=!15 loses it, and calls=!N fails all that follows
 *   mig MIG-b gi=3 graphics=40              a slice of the card above; with profile= and start= it has a placement
 *   proc 4100 sm=60 mib=512 mps=1           a process on the device above
 *
 * Readings: util, bandwidth, mib, total, watts, celsius, enc, dec, pcie and nvlink (MiB/s each way); and through
 * GPM, graphics, sm, tensor, dram, gpm_pcie and gpm_nvlink. One that is not given reads as on an idle card.
 * pcie_ms and util_ms make those calls take that long; on real cards the PCIe call takes 20.
 * On a card, old_call=!3 leaves only the newer call for processes' activity, and sized=1 answers a query for a list's
 * size with success. The file STAND_IN_NVML.open exists while the library is initialized.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK, INVALID = 2, UNSUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9 };
enum { MOST_LINES = 512, MIG_SLOTS = 7, MIB = 1 << 20 };

typedef struct Line { char kind[8], name[96], text[512]; struct Line *parent; } Line;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } Memory;
typedef struct { unsigned pid; uint64_t memory; unsigned gi, ci; } Process;
typedef struct { unsigned pid; uint64_t time; unsigned sm, memory, enc, dec; } Use;
typedef struct { uint64_t time; unsigned pid, sm, memory, enc, dec, jpeg, flow; } NewUse;
typedef struct { unsigned version, count; uint64_t since; NewUse *out; } UseRequest;
typedef struct { unsigned id, scope; int64_t time, latency; int type, status; uint64_t value; } Field;
typedef struct { Line *card; unsigned id, profile, start, size; } Instance;
typedef struct { Line *device; uint64_t time; } Sample;
typedef struct { unsigned id; int status; double value; const char *info[3]; } Figure;
typedef struct { unsigned version, count; Sample *first, *second; Figure figures[]; } Figures;

static Line lines[MOST_LINES], driver;
static int line_count;

#define TRY(call) do { int status_ = (call); if (status_) return status_; } while (0)
#define READ(name, line, key, usual) double name; TRY(get(line, key, usual, &name))

static uint64_t micros(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000ull + now.tv_nsec / 1000;
}

static int is(const Line *line, const char *kind) { return !strcmp(line->kind, kind); }

static int lookup(const Line *line, const char *key, double usual, double *value) {
    char pattern[32];
    int length = snprintf(pattern, sizeof pattern, " %s=", key);
    const char *found = strstr(line->text, pattern);
    if (found && found[length] == '!') return atoi(found + length + 1);
    *value = found ? atof(found + length) : usual;
    return OK;
}

static int get(const Line *line, const char *key, double usual, double *value) {
    TRY(lookup(&driver, "calls", 0, value));
    TRY(lookup(line, "calls", 0, value));
    return lookup(line, key, usual, value);
}

static int load(void) {
    for (double hang = 0;; usleep(50000)) {
        const char *path = getenv("STAND_IN_NVML");
        FILE *script = path ? fopen(path, "r") : NULL;
        if (!script) return NO_DRIVER;
        /* A slow call may still be reading the lines, so they are left alone unless the script has changed. */
        static char played[1 << 16], latest[1 << 16];
        latest[fread(latest, 1, sizeof latest - 1, script)] = 0;
        if (!hang && line_count && !strcmp(played, latest)) return fclose(script);
        strcpy(played, latest);
        rewind(script);
        Line *card = NULL, *device = NULL;
        line_count = driver.text[0] = 0;
        for (Line *line = lines; line_count < MOST_LINES && fgets(line->text, sizeof line->text, script);) {
            if (sscanf(line->text, "%7s %95s", line->kind, line->name) != 2) continue;
            line->parent = is(line, "mig") ? card : is(line, "proc") ? device : NULL;
            if (is(line, "driver")) driver = *line;
            if (is(line, "gpu")) card = line;
            if (is(line, "gpu") || is(line, "mig")) device = line;
            line = &lines[++line_count];
        }
        fclose(script);
        lookup(&driver, "hang", 0, &hang);
        if (!hang) return OK;
    }
}

static Line *child(const Line *parent, const char *kind, unsigned index) {
    for (Line *line = lines; line < lines + line_count; line++)
        if (line->parent == parent && is(line, kind) && index-- == 0) return line;
    return NULL;
}

static Line *instance(const Line *card, unsigned id) {
    Line *slice;
    double gi;
    for (unsigned n = 0; (slice = child(card, "mig", n)); n++)
        if (!lookup(slice, "gi", 0, &gi) && gi == id) break;
    return slice;
}

static int number(Line *device, const char *key, double usual, double scale, unsigned *out) {
    READ(value, device, key, usual);
    *out = value * scale;
    return OK;
}

/* As on real cards, most activity readings do not exist under MIG. */
static int whole_card(const Line *device) { return is(device, "mig") || child(device, "mig", 0) ? UNSUPPORTED : OK; }

static int start(void) { unsigned unused; TRY(load()); return number(&driver, "init", 0, 1, &unused); }

static int mark(int is_open) {
    char path[4096];
    snprintf(path, sizeof path, "%s.open", getenv("STAND_IN_NVML"));
    FILE *marker = is_open ? fopen(path, "w") : NULL;
    if (marker) fclose(marker); else unlink(path);
    return OK;
}

int nvmlInit_v2(void) { TRY(start()); return mark(1); }
int nvmlShutdown(void) { return mark(0); }

int nvmlDeviceGetCount_v2(unsigned *count) {
    TRY(start());
    for (*count = 0; child(NULL, "gpu", *count);) ++*count;
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Line **card) {
    double unused;
    return (*card = child(NULL, "gpu", index)) ? lookup(*card, "handle", 0, &unused) : INVALID;
}

int nvmlDeviceGetUUID(Line *device, char *out, unsigned size) { snprintf(out, size, "%s", device->name); return OK; }
int nvmlDeviceGetName(Line *device, char *out, unsigned size) { snprintf(out, size, "Stand-in %s", device->kind); return OK; }

int nvmlDeviceGetMinorNumber(Line *card, unsigned *minor) {
    unsigned index = 0;
    while (child(NULL, "gpu", index) && child(NULL, "gpu", index) != card) index++;
    return number(card, "minor", index, 1, minor);
}

int nvmlDeviceGetUtilizationRates(Line *device, unsigned rates[2]) {
    TRY(whole_card(device));
    READ(wait, device, "util_ms", 0);
    if (wait) usleep(wait * 1000);
    TRY(number(device, "util", 0, 1, &rates[0]));
    return number(device, "bandwidth", 0, 1, &rates[1]);
}

int nvmlDeviceGetMemoryInfo_v2(Line *device, Memory *memory) {
    READ(used, device, "mib", 0);
    READ(total, device, "total", 81920);
    *memory = (Memory){memory->version, total * MIB, 0, (total - used) * MIB, used * MIB};
    return OK;
}

int nvmlDeviceGetPowerUsage(Line *card, unsigned *mw) { return number(card, "watts", 60, 1000, mw); }
int nvmlDeviceGetTemperature(Line *card, int sensor, unsigned *out) { return sensor ? INVALID : number(card, "celsius", 30, 1, out); }

int nvmlDeviceGetPcieThroughput(Line *card, int way, unsigned *kib) {
    READ(wait, card, "pcie_ms", 0);
    if (wait) usleep(wait * 1000);
    return way > 1 ? INVALID : number(card, "pcie", 0, 1024, kib);
}

static int coder(Line *device, const char *key, unsigned *percent, unsigned *period) {
    TRY(whole_card(device));
    *period = 167000;
    return number(device, key, 0, 1, percent);
}
int nvmlDeviceGetEncoderUtilization(Line *device, unsigned *percent, unsigned *period) { return coder(device, "enc", percent, period); }
int nvmlDeviceGetDecoderUtilization(Line *device, unsigned *percent, unsigned *period) { return coder(device, "dec", percent, period); }

int nvmlDeviceGetFieldValues(Line *card, int count, Field *fields) {
    for (Field *field = fields; field < fields + count; field++) {
        double rate = 0;
        field->status = field->id == 138 || field->id == 139 ? get(card, "nvlink", 0, &rate) : UNSUPPORTED;
        /* A single link carries only its part. */
        field->value = rate * 1024 * (micros() / 1e6) / (field->scope == UINT32_MAX ? 1 : 18);
    }
    return OK;
}

int nvmlDeviceGetMigMode(Line *card, unsigned *current, unsigned *pending) { *current = *pending = !!child(card, "mig", 0); return OK; }
int nvmlDeviceGetMaxMigDeviceCount(Line *card, unsigned *count) { return number(card, "slots", MIG_SLOTS, 1, count); }
int nvmlDeviceGetGpuInstanceId(Line *slice, unsigned *id) { return number(slice, "gi", 0, 1, id); }

/* Slot 0 is left empty, as happens after a slice is destroyed. */
int nvmlDeviceGetMigDeviceHandleByIndex(Line *card, unsigned slot, Line **slice) {
    return slot && (*slice = child(card, "mig", slot - 1)) ? OK : NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceById(Line *card, unsigned id, Line **slice) {
    if (!(*slice = instance(card, id))) return NOT_FOUND;
    return strstr((*slice)->text, " profile=") ? OK : NO_PERMISSION;
}

int nvmlGpuInstanceGetInfo(Line *slice, Instance *info) {
    TRY(number(slice, "profile", 0, 1, &info->profile));
    return number(slice, "start", 0, 1, &info->start);
}

static int processes(Line *device, double wanted_mps, unsigned *count, Process *out) {
    double unused;
    TRY(get(device, "procs", 0, &unused));
    unsigned room = *count;
    Line *process;
    *count = 0;
    for (unsigned n = 0; (process = child(device, "proc", n)); n++) {
        READ(mps, process, "mps", 0);
        READ(mib, process, "mib", 0);
        if (mps == wanted_mps && ++*count <= room) *out++ = (Process){atoi(process->name), mib * MIB, UINT32_MAX, UINT32_MAX};
    }
    READ(sized, device, "sized", 0);
    return *count > room && (out || !sized) ? TOO_SMALL : OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Line *device, unsigned *count, Process *out) { return processes(device, 0, count, out); }
int nvmlDeviceGetMPSComputeRunningProcesses_v3(Line *device, unsigned *count, Process *out) { return processes(device, 1, count, out); }

static int uses(Line *device, Use *out, unsigned *count, uint64_t since) {
    TRY(whole_card(device));
    unsigned room = *count;
    Line *process;
    *count = 0;
    for (unsigned n = 0; since < micros() && (process = child(device, "proc", n)); n++) {
        READ(sm, process, "sm", 0);
        READ(enc, process, "enc", 0);
        if (sm + enc > 0 && ++*count <= room) *out++ = (Use){atoi(process->name), micros(), sm, 0, enc, 0};
    }
    return !*count ? NOT_FOUND : *count > room ? TOO_SMALL : OK;
}

int nvmlDeviceGetProcessUtilization(Line *device, Use *out, unsigned *count, uint64_t since) {
    double unused;
    TRY(get(device, "old_call", 0, &unused));
    return uses(device, out, count, since);
}

int nvmlDeviceGetProcessesUtilizationInfo(Line *device, UseRequest *request) {
    Use found[64];
    unsigned room = request->count;
    if (request->version != (sizeof *request | 1 << 24)) return INVALID;
    request->count = room < 64 ? room : 64;
    TRY(uses(device, found, &request->count, request->since));
    for (unsigned n = 0; n < request->count; n++)
        request->out[n] = (NewUse){found[n].time, found[n].pid, found[n].sm, 0, found[n].enc, 0, 0, 0};
    return OK;
}

int nvmlGpmQueryDeviceSupport(Line *card, unsigned support[2]) { return number(card, "gpm", 0, 1, &support[1]); }
int nvmlGpmSampleAlloc(Sample **sample) { *sample = calloc(1, sizeof **sample); return OK; }
int nvmlGpmSampleFree(Sample *sample) { free(sample); return OK; }
int nvmlGpmSampleGet(Line *card, Sample *sample) { *sample = (Sample){card, micros()}; return card ? OK : INVALID; }
int nvmlGpmMigSampleGet(Line *card, unsigned id, Sample *sample) { return nvmlGpmSampleGet(instance(card, id), sample); }

int nvmlGpmMetricsGet(Figures *request) {
    static const char *keys[62] = {[1] = "graphics", [2] = "sm", [5] = "tensor", [10] = "dram",
                                   [20] = "gpm_pcie", [21] = "gpm_pcie", [60] = "gpm_nvlink", [61] = "gpm_nvlink"};
    if (request->second->time < request->first->time + 100000) return INVALID;
    for (Figure *figure = request->figures; figure < request->figures + request->count; figure++) {
        const char *key = figure->id < 62 ? keys[figure->id] : NULL;
        figure->status = key ? get(request->second->device, key, 0, &figure->value) : UNSUPPORTED;
        figure->info[0] = figure->info[1] = figure->info[2] = "";
    }
    return OK;
}
