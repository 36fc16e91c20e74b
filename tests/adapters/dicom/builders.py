"""DICOM as other programs write it, made with pydicom alone."""

import numpy as np
from pydicom import config, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset, FileMetaDataset

from steadybeam.core.values.grid import Grid

FRAME, STUDY, SERIES, STRUCTURE_SET = (f"1.2.3.{n}" for n in range(1, 5))
LOW, SPACING, SHAPE = np.array([-21.0, 30.0, -12.0]), np.array([1.5, 2.0, 3.0]), np.array([24, 16, 9])
Z = LOW[2] + SPACING[2] * np.arange(SHAPE[2])
GRID = Grid(LOW, SPACING, SHAPE)
X, Y = np.eye(3)[:2]
# The directions of rows and columns that scanners store for each position.
ORIENTATIONS = {
    "HFS": (X, Y),
    "HFP": (-X, -Y),
    "FFS": (-X, Y),
    "FFP": (X, -Y),
    "HFDL": (-Y, X),
    "HFDR": (Y, -X),
    "FFDL": (Y, X),
    "FFDR": (-Y, -X),
}


def item(**elements):
    return changed(Dataset(), **elements)


def changed(data, **elements):
    """`...` removes an element."""
    for keyword, value in elements.items():
        if value is ...:
            data.pop(keyword, None)
            continue
        value = np.ravel(value).tolist() if isinstance(value, np.ndarray | np.generic) else value
        representation = dictionary_VR(keyword).split()[-1]
        data[keyword] = DataElement(keyword, representation, value, validation_mode=config.IGNORE)
    return data


def instance(sop_class, **elements):
    data = item(SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), StudyInstanceUID=STUDY)
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    patient = {"PatientName": "Quixley^Zebedee", "PatientID": "ID-7741", "FrameOfReferenceUID": FRAME}
    return changed(data, **patient | elements)


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def save_case(folder, images, *others):
    for index, data in enumerate([*images, *others]):
        save(folder / f"{(index * 7) % 101:03}.dcm", data)  # in no useful order
    return folder


def ramp(points):
    """A different slope along each axis, so that any swap or flip shows. It is whole at every voxel centre."""
    return (points - LOW) @ [2, 11, 37]


def expected(grid):
    return ramp(grid.points(np.arange(grid.size))).reshape(grid.shape)


def assert_plain(case):
    """That a case's CT is the one that `ct()` makes."""
    assert case.ct.grid == GRID
    np.testing.assert_array_equal(case.ct.values, expected(GRID))


def plane(z, orientation):
    """One image's elements, and each pixel's position by PS3.3 C.7.6.2.1.1."""
    along_row, along_column = orientation
    corner = np.where(along_row + along_column < 0, LOW + SPACING * (SHAPE - 1), LOW)
    corner[2] = z
    (column_step, row_step), (columns, rows) = np.abs(orientation) @ SPACING, (np.abs(orientation) @ SHAPE).astype(int)
    row, column = np.indices((rows, columns))[..., None]
    elements = {
        "ImagePositionPatient": corner,
        "ImageOrientationPatient": np.array(orientation),
        "PixelSpacing": [row_step, column_step],
        "Rows": int(rows),
        "Columns": int(columns),
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
    }
    return elements, corner + column * column_step * along_row + row * row_step * along_column


def ct(z_mm=Z, position="HFS", orientation=None, **changes):
    def image(z):
        elements, points = plane(z, orientation or ORIENTATIONS[position])
        elements |= {"Modality": "CT", "SeriesInstanceUID": SERIES, "PatientPosition": position, "SliceThickness": 7}
        elements |= {"RescaleSlope": 1, "RescaleIntercept": -1024}
        elements["PixelData"] = np.rint(ramp(points) + 1024).astype("<u2").tobytes()
        return instance(uid.CTImageStorage, **elements | changes)

    return [image(z) for z in z_mm]


def multi_frame(images, **rescaling):
    """The images as one Enhanced CT file."""
    own = [item(PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)]) for one in images]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=images[0].ImageOrientationPatient)],
        PixelMeasuresSequence=[item(PixelSpacing=images[0].PixelSpacing)],
        PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024, **rescaling)],
    )
    moved = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "RescaleSlope", "RescaleIntercept")
    return changed(
        images[0],
        SOPClassUID=uid.EnhancedCTImageStorage,
        NumberOfFrames=len(images),
        PixelData=b"".join(one.PixelData for one in images),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=own,
        **dict.fromkeys(moved, ...),
    )


def dose(z_mm=Z, orientation=(X, Y), absolute=False, gy=lambda points: ramp(points) / 100, **changes):
    planes = [plane(z, orientation) for z in z_mm]
    offsets = np.array(z_mm) if absolute else (np.array(z_mm) - z_mm[0]) * np.cross(*orientation)[2]
    elements = planes[0][0] | {"BitsAllocated": 32, "BitsStored": 32, "HighBit": 31, "DoseGridScaling": 1e-6}
    elements |= {"Modality": "RTDOSE", "DoseUnits": "GY", "DoseType": "EFFECTIVE", "DoseSummationType": "PLAN"}
    elements |= {"NumberOfFrames": len(planes), "GridFrameOffsetVector": offsets}
    elements["PixelData"] = np.rint([gy(points) * 1e6 for _, points in planes]).astype("<u4").tobytes()
    return instance(uid.RTDoseStorage, **elements | changes)


def rectangle(left=-10, right=2, front=36, back=46):
    return [(left, front), (right, front), (right, back), (left, back)]


def contours(outline, z_mm, kind="CLOSED_PLANAR"):
    return [
        item(ContourGeometricType=kind, NumberOfContourPoints=len(outline), ContourData=np.insert(outline, 2, z, 1))
        for outline in [np.array(outline, float)]
        for z in z_mm
    ]


def structure_set(rois=None, series=SERIES, frame=FRAME, kinds=None, properties=None, **changes):
    """`rois` maps names to contours. The three sequences are in different orders, and the numbers have gaps."""
    rois = {"CTV": contours(rectangle(), Z[2:5])} if rois is None else rois
    numbers = {name: 40 - 3 * index for index, name in enumerate(rois)}
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series)])
    elements = {
        "Modality": "RTSTRUCT",
        "SOPInstanceUID": STRUCTURE_SET,
        "FrameOfReferenceUID": ...,
        "ReferencedFrameOfReferenceSequence": [item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
        "StructureSetROISequence": [
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
            for name, number in numbers.items()
        ],
        "ROIContourSequence": [
            item(ReferencedROINumber=numbers[name], ContourSequence=rois[name]) for name in reversed(rois) if rois[name]
        ],
        "RTROIObservationsSequence": [
            item(
                ReferencedROINumber=numbers[name],
                RTROIInterpretedType=(kinds or {}).get(name, "ORGAN"),
                ROIPhysicalPropertiesSequence=[
                    item(ROIPhysicalProperty=key, ROIPhysicalPropertyValue=value)
                    for key, value in (properties or {}).get(name, {}).items()
                ],
            )
            for name in sorted(rois)
        ],
    }
    return instance(uid.RTStructureSetStorage, **elements | changes)


def beam(number=1, layers=((150, [1, 0, 3]), (140, [4])), **changes):
    """Layers are energies with their weights. Spot n lies at (10 n, -n)."""
    points, running = [], 0
    for energy, weights in layers:
        spots = {
            "NumberOfScanSpotPositions": len(weights),
            "ScanSpotPositionMap": np.outer(range(len(weights)), (10.0, -1)),
        }
        for own in (np.array(weights, float), np.zeros(len(weights))):
            points.append(item(NominalBeamEnergy=energy, CumulativeMetersetWeight=running, **spots))
            points[-1].ScanSpotMetersetWeights = own.tolist()
            running += float(own.sum())
    changed(points[0], GantryAngle=30 * number, PatientSupportAngle=350, IsocenterPosition=[1, 2, 3], SnoutPosition=300)
    elements = {"BeamNumber": number, "RadiationType": "PROTON", "ScanMode": "MODULATED", "PrimaryDosimeterUnit": "MU"}
    elements |= {"TreatmentMachineName": "ROOM1", "TreatmentDeliveryType": "TREATMENT"}
    elements |= {"FinalCumulativeMetersetWeight": running, "NumberOfControlPoints": len(points)}
    return item(**elements | {"IonControlPointSequence": points} | changes)


def plan(*beams, metersets=None, **changes):
    metersets = {1: 80} if metersets is None else metersets
    listed = [item(ReferencedBeamNumber=number, BeamMeterset=meterset) for number, meterset in metersets.items()]
    elements = {
        "Modality": "RTPLAN",
        "IonBeamSequence": list(beams or [beam()]),
        "FractionGroupSequence": [item(NumberOfFractionsPlanned=5, ReferencedBeamSequence=listed)],
        "PatientSetupSequence": [item(PatientSetupNumber=1, PatientPosition="FFP")],
    }
    return instance(uid.RTIonPlanStorage, **elements | changes)
