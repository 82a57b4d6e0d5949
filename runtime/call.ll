; The builtin function through which Python calls every executable. Its `self` is a tuple that
; starts with the address of a %Plan. Compiled together with buffers.ll and donation.ll.

; `call.py` defines the first two, and `numpy_abi.py` the third.
%Plan = type $Plan
%Slot = type $Slot
%Array = type $Array

@PyArray_Type = external global i8
@PyFloat_Type = external global i8
@PyLong_Type = external global i8
@_Py_NoneStruct = external global i8
@gradloom_OutOfMemory = external global i8

declare zeroext i8 @PyArray_EquivTypes(ptr, ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyCFunction_NewEx(ptr, ptr, ptr)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare void @PyErr_SetObject(ptr, ptr)
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare i32 @memcmp(ptr, ptr, i64)

@method_name = private constant [5 x i8] c"call\00"
@method = internal constant { ptr, ptr, i32, ptr } {
  ptr @method_name, ptr @call, i32 128, ptr null ; METH_FASTCALL
}
@failure_format = private constant [3 x i8] c"iL\00"
@capsule_name = private constant [12 x i8] c"mem_handler\00"
@allocator_capsule = internal global ptr null

; Call once, first. The capsule is never released.
define void @gradloom_start() nounwind {
  %capsule = call ptr @PyCapsule_New(ptr @allocator, ptr @capsule_name, ptr null)
  store ptr %capsule, ptr @allocator_capsule
  ret void
}

define ptr @gradloom_new_builtin(ptr %self) nounwind {
  %builtin = call ptr @PyCFunction_NewEx(ptr @method, ptr %self, ptr null)
  ret ptr %builtin
}

define internal ptr @call(ptr %self, ptr %objects, i64 %count) nounwind {
entry:
  %small_frame = alloca [2048 x i8], align 64
  %plan_address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %plan = call ptr @PyLong_AsVoidPtr(ptr %plan_address)
  %accepted = call i1 @all_match(ptr %plan, ptr %objects, i64 %count)
  br i1 %accepted, label %choose_frame, label %decline
decline:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
choose_frame:
  %frame_bytes.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.frame_bytes
  %frame_bytes = load i64, ptr %frame_bytes.at
  %is_small = icmp ule i64 %frame_bytes, 2048
  br i1 %is_small, label %on_stack, label %take
on_stack:
  %small_result = call ptr @run(ptr %plan, ptr %objects, i64 %count, ptr %small_frame)
  ret ptr %small_result
take:
  %frame = call ptr @take_buffer(i64 %frame_bytes)
  %failed = icmp eq ptr %frame, null
  br i1 %failed, label %no_memory, label %on_heap
on_heap:
  %result = call ptr @run(ptr %plan, ptr %objects, i64 %count, ptr %frame)
  call void @return_buffer(ptr %frame)
  ret ptr %result
no_memory:
  call void @raise_no_memory(ptr %plan)
  ret ptr null
}

define internal void @raise_no_memory(ptr %plan) nounwind {
  %message.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.no_memory_message
  %message = load ptr, ptr %message.at
  call void @PyErr_SetObject(ptr @gradloom_OutOfMemory, ptr %message)
  ret void
}

define internal i1 @all_match(ptr %plan, ptr %objects, i64 %count) nounwind {
entry:
  %inputs.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.input_count
  %slots.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.inputs
  %inputs = load i64, ptr %inputs.at
  %slots = load ptr, ptr %slots.at
  %same_count = icmp eq i64 %count, %inputs
  br i1 %same_count, label %each, label %no
each:
  %i = phi i64 [0, %entry], [%next, %check]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %check, label %yes
check:
  %slot = getelementptr %Slot, ptr %slots, i64 %i
  %object.at = getelementptr ptr, ptr %objects, i64 %i
  %object = load ptr, ptr %object.at
  %matches = call i1 @matches(ptr %slot, ptr %object)
  %next = add i64 %i, 1
  br i1 %matches, label %each, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define internal i1 @matches(ptr %slot, ptr %object) nounwind {
entry:
  %overflow.at = alloca i32
  %type.at = getelementptr %Array, ptr %object, i64 0, i32 $Array.type
  %type = load ptr, ptr %type.at
  %wanted_type.at = getelementptr %Slot, ptr %slot, i64 0, i32 $Slot.type
  %wanted_type = load ptr, ptr %wanted_type.at
  %same_type = icmp eq ptr %type, %wanted_type
  br i1 %same_type, label %classify, label %no
classify:
  %is_array = icmp eq ptr %type, @PyArray_Type
  br i1 %is_array, label %layout, label %number

number:
  %is_int = icmp eq ptr %type, @PyLong_Type
  br i1 %is_int, label %int, label %yes
int:
  %value = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow.at)
  %overflow = load i32, ptr %overflow.at
  %fits_i64 = icmp eq i32 %overflow, 0
  %narrow = trunc i64 %value to i32
  %widened = sext i32 %narrow to i64
  %unchanged = icmp eq i64 %widened, %value
  %fits_i32 = and i1 %fits_i64, %unchanged
  ret i1 %fits_i32

layout:
  %flags.at = getelementptr %Array, ptr %object, i64 0, i32 $Array.flags
  %rank.at = getelementptr %Array, ptr %object, i64 0, i32 $Array.rank
  %wanted_rank.at = getelementptr %Slot, ptr %slot, i64 0, i32 $Slot.rank
  %flags = load i32, ptr %flags.at
  %layout_flags = and i32 %flags, $contiguous_and_aligned
  %is_plain = icmp eq i32 %layout_flags, $contiguous_and_aligned
  %narrow_rank = load i32, ptr %rank.at
  %rank = zext i32 %narrow_rank to i64
  %wanted_rank = load i64, ptr %wanted_rank.at
  %same_rank = icmp eq i64 %rank, %wanted_rank
  %same_layout = and i1 %is_plain, %same_rank
  br i1 %same_layout, label %sizes, label %no
sizes:
  %shape.at = getelementptr %Array, ptr %object, i64 0, i32 $Array.shape
  %wanted_shape.at = getelementptr %Slot, ptr %slot, i64 0, i32 $Slot.shape
  %shape = load ptr, ptr %shape.at
  %wanted_shape = load ptr, ptr %wanted_shape.at
  %shape_bytes = shl i64 %rank, 3
  %difference = call i32 @memcmp(ptr %shape, ptr %wanted_shape, i64 %shape_bytes)
  %same_shape = icmp eq i32 %difference, 0
  br i1 %same_shape, label %elements, label %no
elements:
  %dtype.at = getelementptr %Array, ptr %object, i64 0, i32 $Array.dtype
  %wanted_dtype.at = getelementptr %Slot, ptr %slot, i64 0, i32 $Slot.dtype
  %dtype = load ptr, ptr %dtype.at
  %wanted_dtype = load ptr, ptr %wanted_dtype.at
  %equivalent = call zeroext i8 @PyArray_EquivTypes(ptr %dtype, ptr %wanted_dtype)
  %same_dtype = icmp ne i8 %equivalent, 0
  ret i1 %same_dtype
yes:
  ret i1 true
no:
  ret i1 false
}

; Returns the result, or null with an exception set.
define internal ptr @run(ptr %plan, ptr %objects, i64 %inputs, ptr %frame) nounwind {
entry:
  %code.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.entry
  %dispatcher.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.dispatcher
  %constants.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.constant_count
  %constant_data.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.constants
  %outputs.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.output_count
  %workspace_bytes.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.workspace_bytes
  %code = load ptr, ptr %code.at
  %dispatcher = load ptr, ptr %dispatcher.at
  %constants = load i64, ptr %constants.at
  %constant_data = load ptr, ptr %constant_data.at
  %outputs = load i64, ptr %outputs.at
  %workspace_bytes = load i64, ptr %workspace_bytes.at

  %pointers = getelementptr i8, ptr %frame, i64 %workspace_bytes
  %constant_pointers = getelementptr ptr, ptr %pointers, i64 %inputs
  %output_pointers = getelementptr ptr, ptr %constant_pointers, i64 %constants
  %numbers = getelementptr ptr, ptr %output_pointers, i64 %outputs
  %donates.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.donates
  %donates = load i64, ptr %donates.at
  %keeps_inputs = icmp eq i64 %donates, 0
  br i1 %keeps_inputs, label %allocate, label %vet
vet:
  %unfit = call i64 @unfit_donor(ptr %plan, ptr %objects, i64 %inputs)
  %are_fit = icmp slt i64 %unfit, 0
  br i1 %are_fit, label %allocate, label %report
allocate:
  %result = call ptr @new_result(ptr %plan, ptr %objects, i64 %outputs, ptr %output_pointers)
  %no_result = icmp eq ptr %result, null
  br i1 %no_result, label %fail, label %execute
execute:
  call void @point_at_inputs(ptr %objects, i64 %inputs, ptr %pointers, ptr %numbers)
  %constant_bytes = shl i64 %constants, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %constant_pointers, ptr %constant_data,
                                   i64 %constant_bytes, i1 false)
  %thread = call ptr @PyEval_SaveThread()
  %is_brief = icmp eq ptr %dispatcher, null
  br i1 %is_brief, label %direct, label %watched
direct:
  %direct_check = call i32 %code(ptr %pointers, ptr %frame, ptr null)
  br label %finish
watched:
  %run_watched.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.run_watched
  %run_watched = load ptr, ptr %run_watched.at
  %watched_check = call i32 %run_watched(ptr %code, ptr %pointers, ptr %frame, ptr %dispatcher,
                                         ptr %thread, i1 %keeps_inputs)
  br label %finish
finish:
  %check = phi i32 [%direct_check, %direct], [%watched_check, %watched]
  call void @PyEval_RestoreThread(ptr %thread)
  %passed = icmp eq i32 %check, 0
  br i1 %passed, label %done, label %discard
done:
  ret ptr %result

discard:
  call void @Py_DecRef(ptr %result)
  %was_interrupted = icmp eq i32 %check, $interrupted
  br i1 %was_interrupted, label %fail, label %check_failed
check_failed:
  %culprit = load i64, ptr %frame
  br label %report
report:
  %failure = phi i32 [$unfit_donor, %vet], [%check, %check_failed]
  %value = phi i64 [%unfit, %vet], [%culprit, %check_failed]
  %on_failure.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.on_failure
  %on_failure = load ptr, ptr %on_failure.at
  %error = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %on_failure, ptr @failure_format,
                                                           i32 %failure, i64 %value)
  %already_raised = icmp eq ptr %error, null
  br i1 %already_raised, label %fail, label %raise
raise:
  %error_type.at = getelementptr %Array, ptr %error, i64 0, i32 $Array.type
  %error_type = load ptr, ptr %error_type.at
  call void @PyErr_SetObject(ptr %error_type, ptr %error)
  call void @Py_DecRef(ptr %error)
  br label %fail
fail:
  ret ptr null
}

; Python numbers are unboxed into `numbers`, and passed by pointer like arrays.
define internal void @point_at_inputs(ptr %objects, i64 %count, ptr %pointers,
                                      ptr %numbers) nounwind {
entry:
  br label %each
each:
  %i = phi i64 [0, %entry], [%next, %point]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %classify, label %done
classify:
  %object.at = getelementptr ptr, ptr %objects, i64 %i
  %object = load ptr, ptr %object.at
  %type.at = getelementptr %Array, ptr %object, i64 0, i32 $Array.type
  %type = load ptr, ptr %type.at
  %is_array = icmp eq ptr %type, @PyArray_Type
  br i1 %is_array, label %array, label %number
array:
  %data.at = getelementptr %Array, ptr %object, i64 0, i32 $Array.data
  %data = load ptr, ptr %data.at
  br label %point
number:
  %cell = getelementptr i64, ptr %numbers, i64 %i
  %is_float = icmp eq ptr %type, @PyFloat_Type
  br i1 %is_float, label %float, label %int_or_bool
float:
  %real = call double @PyFloat_AsDouble(ptr %object)
  store double %real, ptr %cell
  br label %point
int_or_bool: ; a bool is read from the first byte, which is the lowest
  %integer = call i64 @PyLong_AsLongLong(ptr %object)
  store i64 %integer, ptr %cell
  br label %point
point:
  %pointer = phi ptr [%data, %array], [%cell, %float], [%cell, %int_or_bool]
  %pointer.at = getelementptr ptr, ptr %pointers, i64 %i
  store ptr %pointer, ptr %pointer.at
  %next = add i64 %i, 1
  br label %each
done:
  ret void
}

; Returns the uninitialised outputs, or null with an exception set.
define internal ptr @new_result(ptr %plan, ptr %objects, i64 %count, ptr %pointers) nounwind {
entry:
  %slots.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.outputs
  %returns_tuple.at = getelementptr %Plan, ptr %plan, i64 0, i32 $Plan.returns_tuple
  %slots = load ptr, ptr %slots.at
  %returns_tuple = load i64, ptr %returns_tuple.at
  %is_sole = icmp eq i64 %returns_tuple, 0
  br i1 %is_sole, label %sole, label %several
sole:
  %sole_array = call ptr @output(ptr %plan, ptr %objects, ptr %slots, ptr %pointers)
  ret ptr %sole_array
several:
  %tuple = call ptr @PyTuple_New(i64 %count)
  %no_tuple = icmp eq ptr %tuple, null
  br i1 %no_tuple, label %fail, label %each
each:
  %i = phi i64 [0, %several], [%next, %keep]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %make, label %done
make:
  %slot = getelementptr %Slot, ptr %slots, i64 %i
  %pointer.at = getelementptr ptr, ptr %pointers, i64 %i
  %array = call ptr @output(ptr %plan, ptr %objects, ptr %slot, ptr %pointer.at)
  %no_array = icmp eq ptr %array, null
  br i1 %no_array, label %fail, label %keep
keep:
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %i, ptr %array)
  %next = add i64 %i, 1
  br label %each
done:
  ret ptr %tuple
fail:
  call void @Py_DecRef(ptr %tuple) ; accepts null
  ret ptr null
}

; As @new_array, unless the slot has a donor.
define internal ptr @output(ptr %plan, ptr %objects, ptr %slot, ptr %pointer.at) nounwind {
entry:
  %donor.at = getelementptr %Slot, ptr %slot, i64 0, i32 $Slot.donor
  %donor = load i64, ptr %donor.at
  %is_new = icmp slt i64 %donor, 0
  br i1 %is_new, label %new, label %donated
new:
  %new_array = call ptr @new_array(ptr %plan, ptr %slot, ptr %pointer.at)
  ret ptr %new_array
donated:
  %array.at = getelementptr ptr, ptr %objects, i64 %donor
  %array = load ptr, ptr %array.at
  %data.at = getelementptr %Array, ptr %array, i64 0, i32 $Array.data
  %data = load ptr, ptr %data.at
  store ptr %data, ptr %pointer.at
  call void @Py_IncRef(ptr %array)
  ret ptr %array
}

; Returns an array and stores its data pointer, or returns null with an exception set.
define internal ptr @new_array(ptr %plan, ptr %slot, ptr %pointer.at) nounwind {
entry:
  %dtype.at = getelementptr %Slot, ptr %slot, i64 0, i32 $Slot.dtype
  %rank.at = getelementptr %Slot, ptr %slot, i64 0, i32 $Slot.rank
  %shape.at = getelementptr %Slot, ptr %slot, i64 0, i32 $Slot.shape
  %bytes.at = getelementptr %Slot, ptr %slot, i64 0, i32 $Slot.bytes
  %dtype = load ptr, ptr %dtype.at
  %wide_rank = load i64, ptr %rank.at
  %rank = trunc i64 %wide_rank to i32
  %shape = load ptr, ptr %shape.at
  %bytes = load i64, ptr %bytes.at
  ; NumPy keeps a cache of its own for the smallest buffers.
  %is_ours = icmp uge i64 %bytes, 1024
  br i1 %is_ours, label %take, label %create
take:
  %taken = call ptr @take_buffer(i64 %bytes)
  %no_buffer = icmp eq ptr %taken, null
  br i1 %no_buffer, label %no_memory, label %create
create:
  %buffer = phi ptr [null, %entry], [%taken, %take]
  %given_flags = phi i32 [0, %entry], [$writeable, %take]
  call void @Py_IncRef(ptr %dtype) ; the array steals a reference
  %array = call ptr @PyArray_NewFromDescr(ptr @PyArray_Type, ptr %dtype, i32 %rank, ptr %shape,
                                          ptr null, ptr %buffer, i32 %given_flags, ptr null)
  %no_array = icmp eq ptr %array, null
  br i1 %no_array, label %refused, label %created
created:
  %data.at = getelementptr %Array, ptr %array, i64 0, i32 $Array.data
  %data = load ptr, ptr %data.at
  store ptr %data, ptr %pointer.at
  br i1 %is_ours, label %hand_over, label %done
hand_over:
  %flags.at = getelementptr %Array, ptr %array, i64 0, i32 $Array.flags
  %allocator.at = getelementptr %Array, ptr %array, i64 0, i32 $Array.allocator
  %flags = load i32, ptr %flags.at
  %owning_flags = or i32 %flags, $owns_data
  store i32 %owning_flags, ptr %flags.at
  %capsule = load ptr, ptr @allocator_capsule
  call void @Py_IncRef(ptr %capsule)
  store ptr %capsule, ptr %allocator.at
  br label %done
refused:
  br i1 %is_ours, label %give_back, label %done
give_back:
  call void @return_buffer(ptr %buffer)
  br label %done
done:
  ret ptr %array
no_memory:
  call void @raise_no_memory(ptr %plan)
  ret ptr null
}
