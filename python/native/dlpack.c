// GPU tensors in and out through DLPack's capsules. NumPy reads those that are on the host.
//
// An input is only borrowed for the run: its capsule is not renamed, so the capsule's own destructor gives it back.
#include "native.h"

#include "dlpack.h"

static const char LEGACY[] = "dltensor", VERSIONED[] = "dltensor_versioned";

static DLDataType dlpack_type(stoker_type type) {
    static const uint8_t codes[TYPE_LIMIT] = {
        [STOKER_FLOAT16] = DL_FLOAT,  [STOKER_FLOAT32] = DL_FLOAT, [STOKER_FLOAT64] = DL_FLOAT,
        [STOKER_INT8] = DL_INT,       [STOKER_INT16] = DL_INT,     [STOKER_INT32] = DL_INT,
        [STOKER_INT64] = DL_INT,      [STOKER_UINT8] = DL_UINT,    [STOKER_UINT16] = DL_UINT,
        [STOKER_UINT32] = DL_UINT,    [STOKER_UINT64] = DL_UINT,   [STOKER_BOOL] = DL_BOOL,
        [STOKER_BFLOAT16] = DL_BFLOAT};
    return (DLDataType){codes[type], (uint8_t)(8 * stoker_type_size(type)), 1};
}

// Inputs

static stoker_type type_of(DLDataType given) {
    for (int type = 0; type < TYPE_LIMIT; type++) {
        const DLDataType known = dlpack_type((stoker_type)type);
        if (known.code == given.code && known.bits == given.bits && known.lanes == given.lanes)
            return (stoker_type)type;
    }
    return STOKER_NO_TYPE;
}

static const DLTensor *tensor_in(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, LEGACY))
        return &((const DLManagedTensor *)PyCapsule_GetPointer(capsule, LEGACY))->dl_tensor;
    const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
    if (managed && managed->major == DL_MAJOR) return &managed->dl_tensor;
    if (managed) PyErr_Format(PyExc_BufferError, "it comes as DLPack %u, and Stoker reads DLPack 1", managed->major);
    return nullptr;
}

// The stride of an axis of one element is never used, and producers give it any value.
static bool is_dense(const DLTensor *tensor) {
    bool dense = true;
    uint64_t count = 1;
    for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; axis--) {
        dense = dense && (tensor->shape[axis] == 1 || (uint64_t)tensor->strides[axis] == count);
        count *= (uint64_t)tensor->shape[axis];
    }
    return dense || !count;
}

PyObject *native_is_dense(PyObject *, PyObject *arguments) {
    const DLTensor *tensor = tensor_in(arguments);
    return tensor ? PyBool_FromLong(is_dense(tensor)) : nullptr;
}

// A consumer renames the capsule when it takes the tensor over.
static void destroy_unused(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, LEGACY)) {
        DLManagedTensor *tensor = PyCapsule_GetPointer(capsule, LEGACY);
        tensor->deleter(tensor);
    } else if (PyCapsule_IsValid(capsule, VERSIONED)) {
        DLManagedTensorVersioned *tensor = PyCapsule_GetPointer(capsule, VERSIONED);
        if (tensor->deleter) tensor->deleter(tensor);
    }
}

// This takes a tenth of the time of __dlpack__(), and tells which stream the producer works on.
PyObject *native_exchange(PyObject *, PyObject *arguments) {
    PyObject *table, *object;
    int ordinal;
    if (!PyArg_ParseTuple(arguments, "OOi", &table, &object, &ordinal)) return nullptr;
    const DLPackExchangeAPI *api = PyCapsule_GetPointer(table, "dlpack_exchange_api");
    if (!api) return nullptr;
    if (api->major != DL_MAJOR) return Py_NewRef(Py_None);
    DLManagedTensorVersioned *managed;
    if (api->take(object, &managed)) return nullptr;
    PyObject *capsule = PyCapsule_New(managed, VERSIONED, destroy_unused), *result = nullptr;
    void *stream = nullptr;
    if (capsule && (managed->dl_tensor.device_type != DL_CUDA || managed->dl_tensor.device_id != ordinal))
        result = Py_NewRef(Py_None);
    else if (capsule && !api->current_stream(DL_CUDA, ordinal, &stream))
        result = Py_BuildValue("ON", capsule, PyLong_FromVoidPtr(stream));
    Py_XDECREF(capsule);
    return result;
}

bool dlpack_read(PyObject *capsule, bool written, stoker_tensor *tensor) {
    const DLTensor *given = tensor_in(capsule);
    if (!given) return false;
    const uint64_t flags = written && PyCapsule_IsValid(capsule, VERSIONED)
                               ? ((const DLManagedTensorVersioned *)PyCapsule_GetPointer(capsule, VERSIONED))->flags
                               : 0;
    if (flags & DL_READ_ONLY) return refuse(STOKER_INVALID, "output '%s' is read-only", tensor->name);
    if (flags & DL_IS_COPIED) return refuse(STOKER_INVALID, "output '%s' comes only as a copy", tensor->name);
    if (written && !is_dense(given)) return refuse(STOKER_INVALID, "output '%s' is not contiguous", tensor->name);
    const stoker_type type = type_of(given->dtype);
    void *data = (void *)((uintptr_t)given->data + given->byte_offset);
    // DLPack does not tell the size of the memory, which holds every element by its contract.
    *tensor = (stoker_tensor){tensor->name, type, given->ndim, .memory = STOKER_GPU, data, SIZE_MAX, given->strides};
    // The library refuses a higher rank, and an unknown type.
    for (int axis = 0; axis < given->ndim && axis < STOKER_MAX_RANK; axis++) tensor->shape[axis] = given->shape[axis];
    return true;
}

PyObject *native_layout(PyObject *, PyObject *arguments) {
    const DLTensor *tensor = tensor_in(arguments);
    if (!tensor) return nullptr;
    return Py_BuildValue("NiNN", PyLong_FromVoidPtr((void *)((uintptr_t)tensor->data + tensor->byte_offset)),
                         type_of(tensor->dtype), shape_tuple(tensor->ndim, tensor->shape),
                         tensor->strides ? shape_tuple(tensor->ndim, tensor->strides) : Py_NewRef(Py_None));
}

// Outputs

// A block, as lent to one consumer.
typedef struct {
    DLManagedTensor legacy;
    DLManagedTensorVersioned versioned;
    int64_t strides[STOKER_MAX_RANK];
    PyObject *capsule; // the block's
    Block *block;
    void *stream; // the consumer's, or null if it asked for no ordering
} Loan;

// A consumer drops a tensor while its kernels are still queued, so the run that reuses the block must wait for them.
// This may come on any thread, with or without the GIL, and even once Python has gone.
static void end_loan(Loan *loan) {
    if (Py_IsInitialized()) {
        const PyGILState_STATE state = PyGILState_Ensure();
        if (loan->stream) block_wait(loan->block, loan->stream);
        Py_DECREF(loan->capsule);
        PyGILState_Release(state);
    }
    free(loan);
}

static void delete_legacy(DLManagedTensor *tensor) { end_loan(tensor->manager_ctx); }
static void delete_versioned(DLManagedTensorVersioned *tensor) { end_loan(tensor->manager_ctx); }

PyObject *native_export(PyObject *, PyObject *arguments) {
    PyObject *capsule;
    int ordinal, versioned;
    unsigned long long stream;
    if (!PyArg_ParseTuple(arguments, "OiKp", &capsule, &ordinal, &stream, &versioned)) return nullptr;
    Block *block = PyCapsule_GetPointer(capsule, BLOCK_CAPSULE);
    if (!block) return nullptr;
    Loan *loan = malloc(sizeof *loan);
    if (!loan) return PyErr_NoMemory();

    stoker_tensor *own = &block->tensor;
    const DLTensor tensor = {own->data, DL_CUDA, ordinal, own->rank, dlpack_type(own->type), own->shape, loan->strides};
    *loan = (Loan){.legacy = {tensor, loan, delete_legacy},
                   .versioned = {DL_MAJOR, DL_MINOR, loan, delete_versioned, .dl_tensor = tensor},
                   .capsule = Py_NewRef(capsule),
                   .block = block,
                   .stream = (void *)(uintptr_t)stream};
    int64_t stride = 1;
    for (int axis = own->rank - 1; axis >= 0; axis--) {
        loan->strides[axis] = stride;
        stride *= own->shape[axis] ? own->shape[axis] : 1;
    }
    PyObject *result = versioned ? PyCapsule_New(&loan->versioned, VERSIONED, destroy_unused)
                                 : PyCapsule_New(&loan->legacy, LEGACY, destroy_unused);
    if (!result) end_loan(loan);
    return result;
}
