// Does one thing with the CUDA runtime, and prints the name of the first error or cudaSuccess.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <unistd.h>

__global__ void add_one(int *numbers) { numbers[0] += 1; }

static void check(cudaError_t error)
{
    if (error) {
        puts(cudaGetErrorName(error));
        exit(0);
    }
}

static void describe()
{
    cudaDeviceProp card;
    check(cudaGetDeviceProperties(&card, 0));
    printf("%s, sm_%d%d, %d multiprocessors, L2 %d, shared %zu %zu %zu, threads %d, blocks %d, %zu GiB, ", card.name,
           card.major, card.minor, card.multiProcessorCount, card.l2CacheSize, card.sharedMemPerBlock,
           card.sharedMemPerBlockOptin, card.sharedMemPerMultiprocessor, card.maxThreadsPerMultiProcessor,
           card.maxBlocksPerMultiProcessor, card.totalGlobalMem >> 30);
}

static void capture(int *numbers, bool waits)
{
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    size_t nodes;
    check(cudaStreamCreate(&stream));
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    add_one<<<1, 1, 0, stream>>>(numbers);
    add_one<<<1, 1, 0, stream>>>(numbers);
    if (waits)
        check(cudaStreamSynchronize(stream));
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphGetNodes(graph, nullptr, &nodes));
    printf("%zu nodes, ", nodes);
    check(cudaGraphInstantiate(&executable, graph));
    check(cudaGraphLaunch(executable, stream));
}

int main(int count, char **words)
{
    std::string action = words[1];
    long size = count > 2 ? atol(words[2]) : 0;
    int *numbers, number = 41;
    check(cudaMalloc(&numbers, 4096));

    if (action == "describe")
        describe();
    if (action == "launch")
        add_one<<<1, 32>>>(numbers);
    if (action == "threads")
        add_one<<<1, size>>>(numbers);
    if (action == "rows")
        add_one<<<dim3(1, size), 1>>>(numbers);
    if (action == "opt-in")
        check(cudaFuncSetAttribute(add_one, cudaFuncAttributeMaxDynamicSharedMemorySize, size));
    if (action == "attribute")
        check(cudaFuncSetAttribute(add_one, (cudaFuncAttribute)size, 1));
    if (action == "shared" || action == "opt-in")
        add_one<<<1, 32, size>>>(numbers);
    if (action == "after-an-error") {
        cudaFuncSetAttribute(add_one, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20);
        if (size)
            cudaFuncSetAttribute(add_one, cudaFuncAttributeMaxDynamicSharedMemorySize, size);
        check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, add_one, 128, 0));
    }
    if (action == "occupancy") {
        check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, add_one, 128, size));
        printf("%d blocks, ", number);
    }
    if (action == "capture" || action == "wait-in-capture")
        capture(numbers, action == "wait-in-capture");
    if (action == "allocate")
        check(cudaMalloc(&numbers, size << 30));
    if (action == "overrun")
        check(cudaMemset(numbers, 0, size));
    if (action == "device")
        check(cudaSetDevice(size));
    if (action == "copy") {
        check(cudaMemcpy(numbers, &number, sizeof number, cudaMemcpyHostToDevice));
        for (long i = 0; i < size; i++)
            add_one<<<1, 1>>>(numbers);
        check(cudaMemcpy(&number, numbers, sizeof number, cudaMemcpyDeviceToHost));
        printf("%d, ", number);
    }
    for (long i = 0; i < size && (action == "steps" || action == "reads"); i++) {
        if (action == "steps") {
            add_one<<<1, 1>>>(numbers);
            usleep(100);
        }
        check(cudaMemcpy(&number, numbers, sizeof number, cudaMemcpyDeviceToHost));
    }
    if (action == "array") {
        cudaArray_t array;
        cudaChannelFormatDesc format = {32, 0, 0, 0, cudaChannelFormatKindFloat};
        check(cudaMallocArray(&array, &format, 8, 8));
    }
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
    puts("cudaSuccess");
}
