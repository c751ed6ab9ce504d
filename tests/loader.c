/* Runs a SavedModel through the loader that TF Serving uses, with no Python.
 *
 *   loader FOLDER OUTPUT_OP OUTPUT_INDEX < inputs
 *
 * For each input, stdin has its op's name, "s" for strings or "d" for numbers, its rank, the size of each axis, and
 * its values. A string is written as LENGTH:BYTES. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tensorflow/c/c_api.h"

static void check(TF_Status* status) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

int main(int argc, char** argv) {
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[1], &tag, 1, graph, NULL, status);
  check(status);

  TF_Output inputs[256], output = {TF_GraphOperationByName(graph, argv[2]), atoi(argv[3])};
  TF_Tensor *tensors[256], *result;
  char name[256], kind, text[4096];
  int count = 0, rank;
  for (size_t length; count < 256 && scanf("%255s %c %d", name, &kind, &rank) == 3; count++) {
    inputs[count] = (TF_Output){TF_GraphOperationByName(graph, name), 0};
    int64_t shape[8], cells = 1;
    for (int axis = 0; axis < rank; cells *= shape[axis++]) {
      if (axis == 8 || scanf("%" SCNd64, &shape[axis]) != 1) return 2;
    }
    size_t size = kind == 'd' ? sizeof(double) : sizeof(TF_TString);
    tensors[count] = TF_AllocateTensor(kind == 'd' ? TF_DOUBLE : TF_STRING, shape, rank, cells * size);
    for (int i = 0; i < cells; i++) {
      void* cell = (char*)TF_TensorData(tensors[count]) + i * size;
      if (kind == 'd') {
        if (scanf("%lf", (double*)cell) != 1) return 2;
      } else {
        if (scanf("%zu:", &length) != 1 || length > sizeof text || fread(text, 1, length, stdin) != length) return 2;
        TF_StringInit(cell);
        TF_StringCopy(cell, text, length);
      }
    }
  }
  TF_SessionRun(session, NULL, inputs, tensors, count, &output, &result, 1, NULL, 0, NULL, status);
  check(status);
  for (int64_t i = 0; i < TF_TensorElementCount(result); i++) {
    if (TF_TensorType(result) == TF_STRING) {
      const TF_TString* cell = (TF_TString*)TF_TensorData(result) + i;
      printf("%.*s\n", (int)TF_StringGetSize(cell), TF_StringGetDataPointer(cell));
    } else {
      printf("%.9g\n", ((float*)TF_TensorData(result))[i]);
    }
  }
  return 0;
}
