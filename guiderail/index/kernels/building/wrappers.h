/* What the generated wrappers share: converting arguments, and raising a kernel's exceptions.
 *
 * The few parts of CPython's stable ABI (3.11) that they use are declared here, as many systems have Python
 * without its headers.
 */

typedef long long int64;
typedef long ssize; /* Py_ssize_t, on the 64-bit POSIX systems that guiderail supports */
typedef struct Object Object;

typedef struct {
    void *data;
    Object *owner;
    ssize bytes, item_size;
    int is_read_only, dimensions;
    char *format;
    ssize *shape, *strides, *suboffsets;
    void *internal;
} Buffer;

typedef struct {
    const char *name;
    Object *(*call)(Object *, Object *const *, ssize);
    int flags;
    const char *doc;
} Method;

typedef struct {
    ssize references;
    void *type, *init;
    ssize index;
    void *copy;
    const char *name, *doc;
    ssize state_size;
    Method *methods;
    void *slots, *traverse, *clear, *free;
} Module;

enum { FAST_CALL = 0x80, STABLE_ABI_VERSION = 3, WRITABLE = 0x1, WITH_FORMAT = 0x4, CONTIGUOUS = 0x38 };

extern Object *PyExc_TypeError;
Object *PyBool_FromLong(long);
void PyBuffer_Release(Buffer *);
Object *PyErr_Format(Object *, const char *, ...);
Object *PyErr_Occurred(void);
void PyErr_SetObject(Object *, Object *);
void PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void);
Object *PyImport_ImportModule(const char *);
int64 PyLong_AsLongLong(Object *);
Object *PyLong_FromLongLong(int64);
int PyModule_AddStringConstant(Object *, const char *, const char *);
Object *PyModule_Create2(Module *, int);
Object *PyObject_GetAttrString(Object *, const char *);
int PyObject_GetBuffer(Object *, Buffer *, int);
Object *Py_BuildValue(const char *, ...);
void Py_DecRef(Object *);

/* A kernel's `raise`: the exception's class, and up to two arguments with their format for Py_BuildValue. */
typedef struct {
    const char *module, *name, *format, *first, *second;
} Raise;

static Object *raise(const Raise *raised) {
    Object *module = PyImport_ImportModule(raised->module);
    Object *error = module ? PyObject_GetAttrString(module, raised->name) : 0;
    Object *arguments = error ? Py_BuildValue(raised->format, raised->first, raised->second) : 0;
    if (arguments) PyErr_SetObject(error, arguments);
    Py_DecRef(arguments);
    Py_DecRef(error);
    Py_DecRef(module);
    return 0;
}

static inline int read_integer(Object *object, int64 *value) {
    *value = PyLong_AsLongLong(object);
    return *value != -1 || !PyErr_Occurred();
}

/* Borrow an array's memory. Kernels check nothing, so anything but the one right kind is a TypeError. */
static inline int read_words(Object *object, Buffer *buffer, const char *name) {
    if (PyObject_GetBuffer(object, buffer, WRITABLE | WITH_FORMAT | CONTIGUOUS) == 0) {
        int is_int32 = buffer->format[0] == 'i' && !buffer->format[1];
        if (is_int32 && buffer->dimensions == 1 && (ssize)buffer->data % 4 == 0) return 1;
        PyBuffer_Release(buffer);
    }
    PyErr_Format(PyExc_TypeError, "%s must be a flat, writable array of int32", name);
    return 0;
}

/* numba passes an array as: its owner twice, its length, an item's size, its address, its shape, its stride. */
#define WORDS_PARAMETERS void *, void *, int64, int64, void *, int64, int64
#define WORDS(buffer) 0, 0, buffer.bytes / 4, 4, buffer.data, buffer.bytes / 4, 4
